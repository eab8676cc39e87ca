// The einfold command: picks the subcommand, and turns errors and signals into exit statuses.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>

#include "commands.h"
#include "einfold/log.h"
#include "launch.h"

namespace einfold::cli {
namespace {

constexpr std::string_view usage =
    R"(einfold: einsum for tensors that do not fit

  einfold demo [--extent N]
  einfold contract SUBSCRIPTS A.npy B.npy ... -o OUT.npy
  einfold plan SUBSCRIPTS A.npy B.npy ... [--json]
  einfold plan SUBSCRIPTS --shapes 500x400 400x300 ... [--json]
  einfold plan NETWORK.json [--json] [--html PAGE.html] [--save PLAN.json]
  einfold contract PLAN.json A.npy B.npy ... -o OUT.npy
  einfold eigh A.npy [B.npy] -o DIR [--values-only] [--subset FIRST,LAST]
  einfold eigh-apply A.npy B.npy -o DIR --function power:P|exp:T[,U]|pinv:CUT,SMOOTH
  einfold svd A.npy -o DIR [--values-only] [--subset FIRST,LAST]
  einfold qr A.npy -o DIR
  einfold cholesky A.npy -o L.npy
  einfold solve A.npy B.npy -o X.npy [--assume pos|lower|upper] [--trans T|C] [--unit-diagonal]
  einfold det A.npy -o DET.npy
  einfold slogdet A.npy -o DIR
    With --dry-run [--json], these eight say what they need, of files or of --shapes.
    An output may also be an HDF5 dataset, as OUT.h5:/name, and DIR a group.
    --symmetric 0=0,1,2 declares axes of input 0 interchangeable. With --packed 0=s8, or
    --packed out='0,1;2,3', a file holds only the distinct elements.
  einfold doctor [--json]
  einfold build-mpi [--mpicc COMPILER] [-o PLUGIN.so]
    Under mpirun or srun, the ranks share the work.

Options, which the variable EINFOLD_CONFIG may hold too:
)";

std::atomic<int> pending_signal{0};

// The first signal stops the run cleanly, and a second one at once.
void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { pending_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

void show_log_line(einfold_log_level level, const char* text, void* /*user*/) {
  const char* kind = level == EINFOLD_LOG_INFO ? "info" : "debug";
  if (level == EINFOLD_LOG_WARNING) kind = "warning";
  // In one piece, since other threads and ranks write there too.
  std::cerr << "einfold: " + std::string(kind) + ": " + text + "\n";
}

int exit_status(einfold_status status) {
  if (status == EINFOLD_ERROR_TYPE) return EINFOLD_ERROR_VALUE;
  return status == EINFOLD_ERROR_INTERRUPTED
             ? 128 + (pending_signal != 0 ? +pending_signal : SIGINT)
             : status;
}

void dispatch(const std::vector<std::string>& words) {
  const auto given = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  if (given("--help") || given("-h") || words.front() == "help") {
    std::cout << usage << Options::help();
    return;
  }
  if (given("--version")) {
    std::cout << "einfold " << einfold_version() << "\n";
    return;
  }
  const std::vector<std::string> rest(words.begin() + 1, words.end());
  // A limit on file size is then an error like a full disk, and does not kill the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  catch_signals();
  einfold_set_log_handler(show_log_line, nullptr);
  const RunControl control{.should_stop = [] { return pending_signal != 0; }};
  const std::string& name = words.front();
  if (name == "doctor") return doctor(Arguments(rest));
  if (name == "build-mpi") return build_mpi(Arguments(rest));
  run_on_ranks(rest, [&](const std::vector<std::string>& own) {
    const Arguments arguments(own);
    if (name == "contract") return contract(arguments, control);
    if (name == "plan") return plan(arguments, control);
    if (name == "demo") return demo(arguments, control);
    if (is_factorization(name)) return factorize(name, arguments, control);
    fail_usage("there is no command '" + name +
               "'. Use demo, contract, plan, eigh, eigh-apply, svd, qr, cholesky, solve, det, "
               "slogdet, doctor or --help.");
  });
}

}  // namespace
}  // namespace einfold::cli

int main(int argc, char** argv) {
  using namespace einfold;
  try {
    if (argc < 2) {
      std::cerr << cli::usage << Options::help();
      return EINFOLD_ERROR_VALUE;
    }
    cli::dispatch({argv + 1, argv + argc});
    if (!std::cout.flush())
      throw Error(EINFOLD_ERROR_SETUP, "cannot write to the standard output.");
    return 0;
  } catch (const Error& error) {
    cli::show_error(error.what());
    return cli::exit_status(error.status());
  } catch (const std::bad_alloc&) {
    cli::show_error("the host ran out of memory. Use a smaller --host-memory.");
    return EINFOLD_ERROR_BUDGET;
  } catch (const std::exception& error) {
    cli::show_error(error.what());
    return EINFOLD_ERROR_SETUP;
  }
}
