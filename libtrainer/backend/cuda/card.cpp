#include "card.hpp"

#include <cuda.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include <trainer/allocator.hpp>
#include <trainer/detail/messages.hpp>

namespace trainer::internal::cuda {
namespace {

std::optional<int> read_setting(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == 0) return std::nullopt;
  const std::string_view text = value;
  int number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  require(failure == std::errc() && end == text.end() && number > 0, variable,
          " must be a positive number, not \"", text, "\"");
  return number;
}

/// From the table of compute capabilities in CUDA's programming guide; 0 for one that isn't there.
std::size_t shared_bytes_of(int capability) {
  switch (capability) {
    case 75:
      return 64_KiB;
    case 80:
    case 87:
      return 163_KiB;
    case 86:
    case 89:
    case 120:
      return 99_KiB;
    case 90:
    case 100:
      return 227_KiB;
    default:
      return 0;
  }
}

void limit_capability(Card& card, int asked) {
  // Later GPUs run the same kernels as Ampere, so any card from Ampere on can stand for them.
  const bool has_instructions = asked == 90 ? card.capability == 90 : card.capability >= std::min(asked, 80);
  require(shared_bytes_of(asked) != 0 && shared_bytes_of(asked) <= card.shared_bytes && has_instructions,
          "the ", card.name, " can't stand for TRAINER_CAPABILITY=", asked,
          "; name a lesser one of 75, 80, 86, 87, 89, 90, 100 and 120");
  card.capability = asked;
  card.shared_bytes = shared_bytes_of(asked);
  card.name += concat(" as capability ", asked);
}

/// The cards for data centres have wider tensor cores. GeForce cards sum in fp32 at half the rate of their
/// professional twins and report no difference, so the slower is assumed.
double cycles_per_mma_of(int capability) {
  if (capability == 90 || capability / 10 == 10) return 1.6;
  return capability == 80 || capability == 87 ? 2 : 8;
}

#if CUDART_VERSION >= 12050

/// Null if the driver is too old for green contexts.
template <class Function>
Function* find_driver_call(const char* name) {
  constexpr unsigned version = std::max(12050, CUDART_VERSION / 1000 * 1000);
  void* found = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &found, version, cudaEnableDefault, nullptr) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
    return nullptr;
  }
  return reinterpret_cast<Function*>(found);
}

template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  Function* function = find_driver_call<Function>(name);
  require<Unavailable>(function != nullptr, "the NVIDIA driver doesn't offer ", name, "; update it");
  if (const CUresult status = function(arguments...); status != CUDA_SUCCESS)
    throw DeviceError(concat(name, " failed with status ", static_cast<int>(status)));
}
#define TRAINER_DRIVER(function, ...) call_driver<decltype(function)>(#function, __VA_ARGS__)

CUgreenCtx partition_of(cudaStream_t stream) {
  CUgreenCtx partition = nullptr;
  if (stream != nullptr && find_driver_call<decltype(cuStreamGetGreenCtx)>("cuStreamGetGreenCtx") != nullptr)
    TRAINER_DRIVER(cuStreamGetGreenCtx, stream, &partition);
  return partition;
}

/// All contexts of the process share it, and it is never destroyed.
CUgreenCtx partition_with(int ordinal, int multiprocessors) {
  static std::mutex mutex;
  static auto& partitions = *new std::map<std::pair<int, int>, CUgreenCtx>;
  const std::lock_guard lock(mutex);
  CUgreenCtx& partition = partitions[{ordinal, multiprocessors}];
  if (partition != nullptr) return partition;
  CUdevice device = 0;
  CUdevResource whole{};
  CUdevResource part{};
  CUdevResourceDesc description = nullptr;
  unsigned parts = 1;
  TRAINER_DRIVER(cuDeviceGet, &device, ordinal);
  TRAINER_DRIVER(cuDeviceGetDevResource, device, &whole, CU_DEV_RESOURCE_TYPE_SM);
  TRAINER_DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &whole, nullptr, 0, multiprocessors);
  TRAINER_DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
  TRAINER_DRIVER(cuGreenCtxCreate, &partition, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
  return partition;
}

int count_multiprocessors(CUgreenCtx partition) {
  CUdevResource resource{};
  TRAINER_DRIVER(cuGreenCtxGetDevResource, partition, &resource, CU_DEV_RESOURCE_TYPE_SM);
  return static_cast<int>(resource.sm.smCount);
}

void make_current(CUgreenCtx partition) {
  CUcontext context = nullptr;
  TRAINER_DRIVER(cuCtxFromGreenCtx, &context, partition);
  TRAINER_DRIVER(cuCtxSetCurrent, context);
}

OwnedStream make_stream_in(CUgreenCtx partition, bool urgent) {
  CUstream stream = nullptr;
  TRAINER_DRIVER(cuGreenCtxStreamCreate, &stream, partition, CU_STREAM_NON_BLOCKING, urgent ? -1 : 0);
  return OwnedStream(stream);
}

#else

CUgreenCtx_st* partition_of(cudaStream_t) { return nullptr; }
CUgreenCtx_st* partition_with(int, int) {
  throw Unavailable("TRAINER_MULTIPROCESSORS needs a build with CUDA 12.5 or later");
}
int count_multiprocessors(CUgreenCtx_st*) { return 0; }
void make_current(CUgreenCtx_st*) {}
OwnedStream make_stream_in(CUgreenCtx_st*, bool urgent) { return make_stream(urgent); }

#endif

}  // namespace

void Card::enter_partition() const {
  if (partition != nullptr) make_current(partition);
}

OwnedStream Card::make_stream(bool urgent) const {
  return partition != nullptr ? make_stream_in(partition, urgent) : cuda::make_stream(urgent);
}

Card describe_card(int ordinal, cudaStream_t callers_stream) {
  cudaDeviceProp properties{};
  TRAINER_CUDA(cudaGetDeviceProperties(&properties, ordinal));
  int clock = 0;
  int memory_clock = 0;
  TRAINER_CUDA(cudaDeviceGetAttribute(&clock, cudaDevAttrClockRate, ordinal));
  TRAINER_CUDA(cudaDeviceGetAttribute(&memory_clock, cudaDevAttrMemoryClockRate, ordinal));
  const int capability = properties.major * 10 + properties.minor;
  Card card{ordinal,
            properties.name,
            capability,
            properties.multiProcessorCount,
            properties.sharedMemPerBlockOptin,
            cycles_per_mma_of(capability),
            properties.memoryBusWidth / 4.0 * memory_clock / clock,
            partition_of(callers_stream)};

  if (const auto asked = read_setting("TRAINER_CAPABILITY")) limit_capability(card, *asked);
  const auto multiprocessors = read_setting("TRAINER_MULTIPROCESSORS");
  if (multiprocessors && *multiprocessors < card.multiprocessors && callers_stream == nullptr)
    card.partition = partition_with(ordinal, *multiprocessors);
  if (card.partition != nullptr) {
    card.multiprocessors = count_multiprocessors(card.partition);
    card.name += concat(", ", card.multiprocessors, " multiprocessors");
  }
  constexpr double bytes_per_multiprocessor = 32;
  card.bytes_per_cycle = std::min(card.bytes_per_cycle, bytes_per_multiprocessor * card.multiprocessors);
  return card;
}

}  // namespace trainer::internal::cuda
