/* The hwloc plug-in, which tells whether a GPU is near the cores that this process may run on. */
#include <hwloc.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage): the core finds it with dlsym. */
__attribute__((visibility("default"))) int einfold_is_near(const char* bus_id);

/* The node's topology, or NULL. Reading it takes tens of milliseconds, so it is cached. */
static hwloc_topology_t node_topology(void) {
  static hwloc_topology_t kept;
  hwloc_topology_t topology = NULL;
  if (kept != NULL || hwloc_topology_init(&topology) != 0) return kept;
  if (hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) == 0 &&
      hwloc_topology_load(topology) == 0) {
    kept = topology;
  } else {
    hwloc_topology_destroy(topology);
  }
  return kept;
}

/* Returns 1 if the GPU is near or its place is unknown, and otherwise 0. Not thread-safe. */
int einfold_is_near(const char* bus_id) {
  hwloc_topology_t topology = node_topology();
  hwloc_obj_t gpu = topology == NULL ? NULL : hwloc_get_pcidev_by_busidstring(topology, bus_id);
  hwloc_bitmap_t own = gpu == NULL ? NULL : hwloc_bitmap_alloc();
  if (own == NULL) return 1;
  const int near =
      hwloc_get_cpubind(topology, own, HWLOC_CPUBIND_PROCESS) != 0 ||
      hwloc_bitmap_intersects(own, hwloc_get_non_io_ancestor_obj(topology, gpu)->cpuset);
  hwloc_bitmap_free(own);
  return near;
}
