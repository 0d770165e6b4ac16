#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <mutex>
#include <utility>

#include "internal/context_state.hpp"

namespace trainer::internal {
namespace {

// The three levels are neighbours in spdlog, in the same order.
spdlog::level::level_enum to_spdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

class HostSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit HostSink(LogSink sink) : sink_(std::move(sink)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    sink_(static_cast<LogLevel>(message.level - spdlog::level::debug),
          {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  LogSink sink_;
};

}  // namespace

LogSink make_logger(LogSink sink, LogLevel level) {
  if (!sink) return [](LogLevel, std::string_view) {};
  auto logger = std::make_shared<spdlog::logger>("trainer", std::make_shared<HostSink>(std::move(sink)));
  logger->set_level(to_spdlog(level));
  logger->set_error_handler([](const std::string&) {});  // the default prints when a sink throws
  return [logger](LogLevel message_level, std::string_view message) {
    logger->log(to_spdlog(message_level), spdlog::string_view_t(message.data(), message.size()));
  };
}

}  // namespace trainer::internal
