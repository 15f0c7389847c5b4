#define RANKFOLD_EXTERN_TEMPLATE
#include "extern_format.h"
