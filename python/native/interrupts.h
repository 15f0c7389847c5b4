// SIGINT aborts a wait for other ranks if its Python handler raises an exception.
#pragma once

namespace rankfold::python {

void enable_interrupts();
void disable_interrupts();
// Rethrows the exception, if any, that a SIGINT handler raised during a wait.
void raise_if_interrupted();
// Lets other threads detect a SIGINT that the main thread does not handle, because it is blocked where Python
// handlers cannot run, such as on a torch future. Call it only while SIGINT has Python's default handler.
void install_sigint_monitor();

}  // namespace rankfold::python
