/* Rankfold's acl runtime: the interface that HCCL programs expect, on host memory. */
#ifndef RANKFOLD_ACL_ACL_H_
#define RANKFOLD_ACL_ACL_H_

#include "acl_base.h"
#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*): this header is C. */
ACL_FUNC_VISIBILITY aclError aclInit(const char* configPath);
ACL_FUNC_VISIBILITY aclError aclFinalize(void);
/* The message of this thread's latest failed acl or HCCL call, or NULL. */
ACL_FUNC_VISIBILITY const char* aclGetRecentErrMsg(void);
/* NOLINTEND(modernize-*) */

#ifdef __cplusplus
}
#endif

#endif /* RANKFOLD_ACL_ACL_H_ */
