#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "internal/device_accounts.hpp"

namespace trainer::internal::cuda {

/// The id of the thread's current CUDA context, which a reset of the device changes; 0 if there is none.
std::uint64_t current_context_id();

/// Runs `work` and adds the memory that it took, or gave back, to that holder's account in the current CUDA
/// context.
void charge(std::string_view holder, const std::function<void()>& work);

/// Runs `start`, which must leave a CUDA context current. If that context is new to the library, all that is
/// in use on its device is charged to it: nothing can be read before it exists.
void charge_context(const std::function<void()>& start);

/// The accounts of the current CUDA context, in the order of their first charge.
std::vector<DeviceAccounts::Holder> charges();

}  // namespace trainer::internal::cuda
