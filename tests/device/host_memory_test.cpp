#include "device/cpu/host_memory.h"

#include "support/testing.h"

namespace einfold {
namespace {

class HostMemory : public testing::Test {
 protected:
  HostMemory() { root.write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:  1000 kB\n"); }
  Index available() const { return cpu::free_host_memory(root.path()); }

  TemporaryFolder root;
};

TEST_F(HostMemory, IsWhatTheKernelCallsAvailable) { EXPECT_EQ(available(), 1000 * KiB); }

TEST_F(HostMemory, HeedsAnAncestorsCgroupAndCountsItsFileCacheAsFree) {
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000\n");
  root.write("sys/fs/cgroup/job/memory.current", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 4700\ninactive_file 200\nactive_file 100\n");
  EXPECT_EQ(available(), 4300);
}

TEST_F(HostMemory, HeedsAContainersCgroupOfVersionOne) {
  root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(available(), 8000);
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "9500\n");
  EXPECT_EQ(available(), 0);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(available(), 1000 * KiB);
}

}  // namespace
}  // namespace einfold
