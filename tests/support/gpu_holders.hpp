#pragma once

#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

#include "support/test.hpp"

namespace test {

/// Bytes of the GPUs by process id, in whole MiB. Others may share a card, so its free memory says nothing
/// about ours. In some containers the ids are not those that we know.
inline std::map<int, std::size_t> gpu_holders() {
  const TemporaryFolder folder;
  const std::string list = folder.path() / "list";
  const std::string command =
      "nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits >'" + list + "'";
  std::map<int, std::size_t> found;
  if (std::system(command.c_str()) != 0) return found;  // NOLINT(bugprone-command-processor)
  std::ifstream lines(list);
  int id = 0;
  char comma = 0;
  for (std::size_t mebibytes = 0; lines >> id >> comma >> mebibytes;) found[id] += mebibytes << 20U;
  return found;
}

}  // namespace test
