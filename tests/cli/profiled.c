/* An HCCL program that profiles only its calls with count 2 and count 4. */
#include <acl/acl_prof.h>
#include <hccl/hccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(call, expected) expect((int)(call), expected, #call)

static void expect(int actual, int expected, const char* call) {
  if (actual == expected) return;
  fprintf(stderr, "%s returned %d, expected %d\n", call, actual, expected);
  exit(1);
}

int main(void) {
  HcclRootInfo root;
  HcclComm comm = NULL;
  float data[8] = {0};
  uint32_t device = 0;
  aclprofConfig* config = aclprofCreateConfig(&device, 1, ACL_AICORE_NONE, NULL, ACL_PROF_HCCL_TRACE);
  EXPECT(aclInit(NULL), 0);
  EXPECT(aclrtSetDevice(0), 0);
  EXPECT(HcclGetRootInfo(&root), 0);
  EXPECT(HcclCommInitRootInfo(1, &root, 0, &comm), 0);
  EXPECT(aclprofStart(config), ACL_ERROR_UNINITIALIZE);
  EXPECT(aclprofInit("profile, not this", strlen("profile")), 0);
  EXPECT(aclprofInit("again", 5), ACL_ERROR_REPEAT_INITIALIZE);
  EXPECT(aclprofStop(config), ACL_ERROR_INVALID_PARAM);
  for (int count = 1; count <= 5; ++count) {
    if (count % 2 == 0) EXPECT(aclprofStart(config), 0);
    EXPECT(HcclAllReduce(data, data, count, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, comm, NULL), 0);
    EXPECT(aclrtSynchronizeStream(NULL), 0);
    if (count % 2 == 0) EXPECT(aclprofStop(config), 0);
  }
  EXPECT(aclprofDestroyConfig(config), 0);
  EXPECT(aclprofFinalize(), 0);
  return HcclCommDestroy(comm);
}
