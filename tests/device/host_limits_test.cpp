#include "device/cpu/host_limits.h"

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

TEST_F(HostMemory, StaysBelowWhereACgroupThrottles) {
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "max\n");
  root.write("sys/fs/cgroup/memory.high", "7000\n");
  root.write("sys/fs/cgroup/memory.current", "1000\n");
  EXPECT_EQ(available(), 6000);
}

TEST(CpuQuota, IsTheTightestAncestorsRoundedUp) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path()), size_limit);
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path()), 3);

  root.write("proc/self/cgroup", "5:cpuset:/pod\n4:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu::cpu_quota(root.path()), size_limit);
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path()), 2);
}

}  // namespace
}  // namespace einfold
