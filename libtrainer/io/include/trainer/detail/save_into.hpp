#pragma once

#include <trainer/detail/files.hpp>
#include <trainer/model_file.hpp>

namespace trainer::detail {

/// As save(), into a folder that is held open, whatever has its name by now.
TRAINER_API void save_into(const Folder& folder, const std::filesystem::path& name, const Model& model,
                           const Metadata& metadata);

}  // namespace trainer::detail
