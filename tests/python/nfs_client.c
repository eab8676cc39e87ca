/* Preloaded, it makes each process a node with the page cache of an NFS client, for the files under
 * NFS_FOLDER. A page that is written in part is read first, and is later written back whole. Cached
 * pages stay, however stale, until they are dropped or the file is closed. Each page that becomes
 * dirty adds the line "INODE PAGE PROCESS" to the file NFS_TRACE. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { page_bytes = 65536, most_pages = 1024, most_descriptors = 1024 };

typedef struct {
  ino_t inode;
  int users;
  char* pages[most_pages];
  char is_dirty[most_pages];
} Cache;

static Cache* caches[most_descriptors];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static off_t size_of(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 ? status.st_size : 0;
}

/* Null for a file that is not under NFS_FOLDER. */
static Cache* cache_of(int descriptor) {
  if (descriptor < 0 || descriptor >= most_descriptors) return NULL;
  if (caches[descriptor] != NULL) return caches[descriptor];
  char link[40];
  char path[4096] = "";
  struct stat status;
  const char* folder = getenv("NFS_FOLDER");
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) < 0 || strncmp(path, folder, strlen(folder)) != 0 ||
      fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    return NULL;
  }
  Cache* cache = NULL;
  for (int other = 0; other < most_descriptors; ++other) {
    if (caches[other] != NULL && caches[other]->inode == status.st_ino) cache = caches[other];
  }
  if (cache == NULL) cache = calloc(1, sizeof(Cache));
  cache->inode = status.st_ino;
  ++cache->users;
  return caches[descriptor] = cache;
}

static void mark_dirty(Cache* cache, off_t page) {
  if (cache->is_dirty[page]) return;
  cache->is_dirty[page] = 1;
  const int trace = open(getenv("NFS_TRACE"), O_WRONLY | O_APPEND | O_CREAT, 0666);
  dprintf(trace, "%lu %ld %d\n", cache->inode, page, getpid());
  syscall(SYS_close, trace);
}

static ssize_t copy(int descriptor, char* data, off_t bytes, off_t offset, int writes) {
  pthread_mutex_lock(&mutex);
  Cache* cache = cache_of(descriptor);
  const off_t room = cache == NULL ? bytes : size_of(descriptor) - offset;
  if (room < bytes && !writes) bytes = room < 0 ? 0 : room;
  if (room < bytes && ftruncate(descriptor, offset + bytes) != 0) abort();
  for (off_t done = 0, piece = 0; cache != NULL && done < bytes; done += piece) {
    const off_t page = (offset + done) / page_bytes;
    const off_t within = (offset + done) % page_bytes;
    piece = page_bytes - within < bytes - done ? page_bytes - within : bytes - done;
    if (page >= most_pages) abort();
    if (cache->pages[page] == NULL) {
      cache->pages[page] = calloc(1, page_bytes);
      syscall(SYS_pread64, descriptor, cache->pages[page], page_bytes, page * page_bytes);
    }
    char* cached = cache->pages[page] + within;
    memcpy(writes ? cached : data + done, writes ? data + done : cached, piece);
    if (writes) mark_dirty(cache, page);
  }
  pthread_mutex_unlock(&mutex);
  if (cache != NULL) return bytes;
  return syscall(writes ? SYS_pwrite64 : SYS_pread64, descriptor, data, bytes, offset);
}

enum { flush = 1, drop = 2, forget = 4 };

static void settle(int descriptor, int steps) {
  if (descriptor < 0 || descriptor >= most_descriptors) return;
  pthread_mutex_lock(&mutex);
  Cache* cache = steps & forget ? caches[descriptor] : cache_of(descriptor);
  if (cache != NULL && (steps & forget)) {
    caches[descriptor] = NULL;
    if (--cache->users == 0) steps |= drop;
  }
  for (off_t page = 0; cache != NULL && page < most_pages; ++page) {
    if (cache->is_dirty[page] && (steps & flush)) {
      const off_t rest = size_of(descriptor) - (page * page_bytes);
      const off_t bytes = rest < page_bytes ? rest : page_bytes;
      cache->is_dirty[page] = bytes > 0 && syscall(SYS_pwrite64, descriptor, cache->pages[page],
                                                   bytes, page * page_bytes) < 0;
    }
    if (cache->is_dirty[page] || !(steps & drop)) continue;
    free(cache->pages[page]);
    cache->pages[page] = NULL;
  }
  if (cache != NULL && cache->users == 0) free(cache);
  pthread_mutex_unlock(&mutex);
}

ssize_t pread(int descriptor, void* data, size_t bytes, off_t offset) {
  return copy(descriptor, data, (off_t)bytes, offset, 0);
}

ssize_t pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  return copy(descriptor, (char*)data, (off_t)bytes, offset, 1);
}

int fdatasync(int descriptor) {
  settle(descriptor, flush);
  return 0;
}

int posix_fadvise(int descriptor, off_t offset, off_t bytes, int advice) {
  if (advice == POSIX_FADV_DONTNEED && offset == 0 && bytes == 0) settle(descriptor, drop);
  return 0;
}

int close(int descriptor) {
  settle(descriptor, flush | forget);
  return (int)syscall(SYS_close, descriptor);
}

ssize_t pread64(int, void*, size_t, off_t) __attribute__((alias("pread")));
ssize_t pwrite64(int, const void*, size_t, off_t) __attribute__((alias("pwrite")));
int fsync(int) __attribute__((alias("fdatasync")));

/* Nodes are told apart by their boot IDs. */
FILE* fopen64(const char* path, const char* mode) {
  FILE* (*const next)(const char*, const char*) = dlsym(RTLD_NEXT, "fopen64");
  const int is_boot = strcmp(path, "/proc/sys/kernel/random/boot_id") == 0;
  return next(is_boot ? "/proc/sys/kernel/random/uuid" : path, mode);
}
