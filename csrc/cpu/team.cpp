#include "cpu/team.h"

#include <dlfcn.h>
#include <fenv.h>

namespace fusednll::cpu {
namespace {

// What g++ turns `omp parallel` into. LLVM's runtime and Intel's have it too.
void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
int (*member_number)();
int (*team_size)();
void (*barrier)();

template <class Function>
bool find(void* library, const char* name, Function& function) {
  return (function = reinterpret_cast<Function>(dlsym(library, name)));
}

bool find_in(void* library) {
  return find(library, "omp_get_thread_num", member_number) &&
         find(library, "omp_get_num_threads", team_size) && find(library, "GOMP_barrier", barrier) &&
         find(library, "GOMP_parallel", parallel);
}

// The mode alone is quicker to switch than the whole environment, but only glibc offers that.
#ifdef FE_DFL_MODE
using FloatMode = femode_t;
constexpr auto get_mode = fegetmode;
constexpr auto set_mode = fesetmode;
#else
using FloatMode = fenv_t;
constexpr auto get_mode = fegetenv;
constexpr auto set_mode = fesetenv;
#endif

struct Job {
  TeamWork work;
  const void* context;
  // torch.set_flush_denormal reaches the calling thread only, and the bits must not depend on the thread.
  FloatMode mode;
};

void run_member(void* data) {
  const Job& job = *static_cast<const Job*>(data);
  FloatMode own;
  get_mode(&own);
  set_mode(&job.mode);
  job.work(job.context, member_number(), team_size());
  set_mode(&own);
}

}  // namespace

const char* share_threads_of(const char* library) {
  void* const loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  parallel = nullptr;
  if (!loaded || !dlsym(loaded, "GOMP_parallel")) return "";
#ifdef __APPLE__
  find_in(loaded);
#else
  // As the library's own calls were bound: a runtime in LD_PRELOAD comes before the one that it links
  // against.
  if (!find_in(RTLD_DEFAULT)) find_in(loaded);
#endif
  Dl_info found;
  return parallel && dladdr(reinterpret_cast<void*>(parallel), &found) ? found.dli_fname : "";
}

void wait_for_team() { barrier(); }

void run_on_team(int threads, TeamWork work, const void* context) {
  // One thread stays out of the runtime, which keeps a forked DataLoader worker away from its parent's pool.
  if (threads == 1 || !parallel) return work(context, 0, 1);
  Job job{work, context, {}};
  get_mode(&job.mode);
  parallel(run_member, &job, threads, 0);
}

}  // namespace fusednll::cpu
