// Stream synchronization and events.
#include "acl_internal.h"

using namespace rankfold;
using namespace rankfold::acl;

namespace {

rankfold_event* get_event(aclrtEvent event) {
  return static_cast<rankfold_event*>(require_non_null(event, "event"));
}

}  // namespace

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return translate_errors([&] { get_stream(stream).native.synchronize(); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  if (timeout == -1) return aclrtSynchronizeStream(stream);
  rankfold_status status = RANKFOLD_OK;
  const aclError code = translate_errors([&] {
    status = rankfold_stream_synchronize_for(get_stream(stream).native.get(), timeout / 1e3);
    if (status != RANKFOLD_BUSY) check(status);
  });
  return status == RANKFOLD_BUSY ? ACL_ERROR_RT_STREAM_SYNC_TIMEOUT : code;
}

aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return translate_errors([&] {
    require(mode <= 1, "failure mode={} is invalid; use 0 or 1", mode);
    get_stream(stream).stops_on_failure = mode == 1;
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return translate_errors(
      [&] { check(rankfold_stream_wait(get_stream(stream).native.get(), get_event(event))); });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return translate_errors([&] {
    require_non_null(event, "event");
    rankfold_event* created = nullptr;
    check(rankfold_event_create(&created));
    *event = created;
  });
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t /*flag*/) { return aclrtCreateEvent(event); }

aclError aclrtDestroyEvent(aclrtEvent event) {
  return translate_errors([&] { check(rankfold_event_destroy(get_event(event))); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return translate_errors(
      [&] { check(rankfold_event_record(get_event(event), get_stream(stream).native.get())); });
}

// A queued wait is already bound to a record, so the reset need not be ordered on the stream.
aclError aclrtResetEvent(aclrtEvent event, aclrtStream /*stream*/) {
  return translate_errors([&] { check(rankfold_event_reset(get_event(event))); });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return translate_errors([&] { check(rankfold_event_synchronize(get_event(event))); });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return translate_errors([&] {
    const rankfold_status state = rankfold_event_query(get_event(event));
    *require_non_null(status, "status") =
        state == RANKFOLD_BUSY ? ACL_EVENT_RECORDED_STATUS_NOT_READY : ACL_EVENT_RECORDED_STATUS_COMPLETE;
    if (state != RANKFOLD_BUSY) check(state);
  });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  return translate_errors([&] {
    double seconds = 0;
    check(rankfold_event_elapsed(&seconds, get_event(start), get_event(end)));
    *require_non_null(ms, "ms") = static_cast<float>(seconds * 1e3);
  });
}
