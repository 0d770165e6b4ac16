#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "internal/device_accounts.hpp"

// What CUDA and its libraries take beside the allocator. They don't say, so it is read before and after each
// call that makes them take or give some.
namespace trainer::internal::cuda {

/// The id of the thread's current CUDA context, which a reset of the device changes; 0 if there is none.
std::uint64_t current_context_id();

/// Runs `work` and adds the memory that it took, or gave back, to that holder's account in the current CUDA
/// context. That leaves out what it charged to others, and what `allocator` took from the driver meanwhile.
void charge(std::string_view holder, const std::function<void()>& work,
            const CachingAllocator* allocator = nullptr);

/// The same for work that may come before the driver has started, and takes only host memory.
void charge_host(std::string_view holder, const std::function<void()>& work);

/// Runs `start`, which must leave a CUDA context current. If that context is new to the library, all that the
/// process has on its device goes to `holder`: nothing can be read before a context exists.
void charge_context(std::string_view holder, const std::function<void()>& start);

/// Of the current CUDA context: all but `staging`, with the holders in the order of their first charge.
DeviceAccounts read_accounts();

}  // namespace trainer::internal::cuda
