#pragma once

#include <memory>

#include <trainer/detail/json.hpp>
#include <trainer/loss.hpp>
#include <trainer/optimizer.hpp>
#include <trainer/schedule.hpp>
#include <trainer/task_options.hpp>

namespace trainer::internal {

/// Throws InvalidArgument, with the option's name, for a setting that is set and out of range.
void check(const Settings& settings);
/// Gives each unset setting the value that it has in `defaults`.
void fill_unset(Settings& settings, const Settings& defaults);
/// The defaults for what a task's own leave unset.
Settings common_defaults();
/// Only the settings that decide the parameters' shapes; the rest are unset.
Settings architecture_of(const Settings& settings);

/// For the model file. It leaves out what a resume may change, such as the number of epochs.
detail::Json store(Settings settings);
Settings stored_settings(const detail::Json& json);
/// All of them, for people.
detail::Json describe(const Settings& settings);

Optimizer optimizer_of(const Settings& settings);
std::shared_ptr<Loss> regression_loss(const Settings& settings);
Schedule schedule_of(const Settings& settings);

}  // namespace trainer::internal
