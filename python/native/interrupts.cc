#include "native/interrupts.h"

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>

#include "rankfold/rankfold.h"

namespace rankfold::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

nb::python_error* pending_exception = nullptr;  // Accessed only by the main thread.

std::atomic<void (*)(int)> python_sigint_handler{nullptr};
std::atomic<bool> sigint_received{false};
std::atomic<Clock::time_point> sigint_pending_since{Clock::time_point::max()};

bool is_main_thread() { return gettid() == getpid(); }

void handle_sigint(int signal_number) {
  sigint_received = true;
  python_sigint_handler.load()(signal_number);
}

// Whether a SIGINT has been pending for 250 ms. If the main thread is running Python code, it receives the
// KeyboardInterrupt itself and may catch it, so other threads must not abort.
bool is_sigint_overdue() {
  if (sigint_received.exchange(false)) {
    sigint_pending_since = Clock::now();
    Py_AddPendingCall([](void*) { return sigint_pending_since = Clock::time_point::max(), 0; }, nullptr);
  }
  return sigint_pending_since.load() < Clock::now() - 250ms;
}

int should_interrupt() {
  if (!is_main_thread()) return is_sigint_overdue() ? 1 : 0;
  const nb::gil_scoped_acquire gil;
  try {
    // Handlers of other signals run after the call returns, as for any C function.
    if (pending_exception == nullptr && PyOS_InterruptOccurred() != 0) {
      const nb::object handler = nb::module_::import_("signal").attr("getsignal")(SIGINT);
      auto* const frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
      if (PyCallable_Check(handler.ptr()) != 0)
        handler(SIGINT, nb::handle(frame != nullptr ? frame : Py_None));
    }
  } catch (nb::python_error& error) {
    pending_exception = std::make_unique<nb::python_error>(std::move(error)).release();
  }
  return pending_exception != nullptr ? 1 : 0;
}

}  // namespace

void enable_interrupts() { rankfold_set_interrupt_check(should_interrupt); }

void disable_interrupts() { rankfold_set_interrupt_check(nullptr); }

void raise_if_interrupted() {
  if (!is_main_thread() || pending_exception == nullptr) return;
  std::unique_ptr<nb::python_error>(std::exchange(pending_exception, nullptr))->restore();
  throw nb::python_error();
}

void install_sigint_monitor() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if ((action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == handle_sigint ||
      action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      (python_sigint_handler != nullptr && action.sa_handler != python_sigint_handler)) {
    return;
  }
  python_sigint_handler = std::exchange(action.sa_handler, handle_sigint);
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace rankfold::python
