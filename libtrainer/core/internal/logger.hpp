#pragma once

#include <trainer/context.hpp>

namespace trainer::internal {

/// A spdlog logger of its own, in no global registry, that passes messages from `level` up to `sink`.
LogSink make_logger(LogSink sink, LogLevel level);

}  // namespace trainer::internal
