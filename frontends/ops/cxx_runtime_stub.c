// A link-time stub of libstdc++.so.6. It is never installed or loaded.
//
// Rankfold links libstdc++ statically, but the operators' C++ interface passes heap memory and exceptions
// across the library boundary. Both sides must therefore use the same operator new and delete, which the
// program or a sanitizer may replace, and the same per-thread exception state, which
// std::uncaught_exceptions() reads. Linking this stub before libstdc++.a binds only these symbols at run
// time. Every libstdc++.so.6 has them.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
void _Znwm() {}    // operator new(size_t)
void _ZdlPv() {}   // operator delete(void*)
void _ZdlPvm() {}  // operator delete(void*, size_t)
void __cxa_get_globals() {}
void __cxa_get_globals_fast() {}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
