// std::format's run-time part takes seconds to compile, and libstdc++ 16 ships it prebuilt only for C++20.
// This declaration and extern_format.cc compile it once instead of once per translation unit.
#pragma once

#include <format>

#if _GLIBCXX_RELEASE == 16
#ifndef RANKFOLD_EXTERN_TEMPLATE
#define RANKFOLD_EXTERN_TEMPLATE extern
#endif
RANKFOLD_EXTERN_TEMPLATE template std::format_context::iterator std::__format::__do_vformat_to<char, 1>(
    std::format_context::iterator, std::string_view, std::format_context&);
#endif
