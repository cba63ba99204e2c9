// Runs work on torch's own threads.
//
// A second OpenMP runtime would bring a second pool, whose idle threads spin against the first's, and on
// macOS it aborts. So the module links against none, and calls the one that torch has loaded.
#pragma once

namespace fusednll::cpu {

// Looks for the runtime that a loaded library uses, and returns its file. That is "" if there is none, and
// every team then has one member.
const char* share_threads_of(const char* library);

// Returns when every member of a team of several has called it.
void wait_for_team();

using TeamWork = void (*)(const void* context, int member, int members);
void run_on_team(int threads, TeamWork work, const void* context);

// Calls `work(member, members)` on each of at most `threads` threads, the caller's among them, and waits for
// them. All get the caller's floating-point mode. `work` must not throw.
template <class Work>
void run_on_team(int threads, const Work& work) {
  run_on_team(
      threads,
      [](const void* context, int member, int members) {
        (*static_cast<const Work*>(context))(member, members);
      },
      &work);
}

}  // namespace fusednll::cpu
