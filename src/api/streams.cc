#include "api/boundary.h"

using namespace rankfold;

struct rankfold_event {
  std::shared_ptr<Event> event;
};

namespace {

const std::shared_ptr<Stream>& get_stream(rankfold_stream* stream) {
  return require_non_null(stream, "stream").stream;
}
const std::shared_ptr<Event>& get_event(rankfold_event* event) {
  return require_non_null(event, "event").event;
}

}  // namespace

rankfold_status rankfold_stream_create(rankfold_stream** stream) {
  return translate_errors([&] {
    require_non_null(stream, "stream") = nullptr;
    *stream = new rankfold_stream{std::make_shared<Stream>()};
  });
}

rankfold_status rankfold_stream_destroy(rankfold_stream* stream) {
  if (stream == nullptr || stream->stream->is_inherited()) return RANKFOLD_OK;
  const rankfold_status status = rankfold_stream_synchronize(stream);
  stream->stream->stop_progress_thread();
  delete stream;
  return status;
}

rankfold_status rankfold_stream_synchronize(rankfold_stream* stream) {
  return translate_errors([&] { get_stream(stream)->synchronize(Clock::time_point::max()); });
}

rankfold_status rankfold_stream_synchronize_for(rankfold_stream* stream, double timeout_seconds) {
  return translate_errors([&] {
    if (!get_stream(stream)->synchronize(make_checked_deadline(timeout_seconds))) {
      throw_error(RANKFOLD_BUSY, "the stream's work has not finished within {} s", timeout_seconds);
    }
  });
}

rankfold_status rankfold_stream_work_until(rankfold_stream* stream, int (*is_done)(void*), void* argument,
                                           double timeout_seconds) {
  return translate_errors([&] {
    require_non_null(is_done, "is_done");
    if (!get_stream(stream)->wait_until([&] { return is_done(argument) != 0; },
                                        make_checked_deadline(timeout_seconds)))
      throw_error(RANKFOLD_BUSY, "`is_done` did not return true within {} s", timeout_seconds);
  });
}

rankfold_status rankfold_stream_hand_over(rankfold_stream* stream) {
  return translate_errors([&] {
    get_stream(stream)->check_can_enqueue(0);
    stream->stream->request_background_progress();
  });
}

rankfold_status rankfold_stream_call(rankfold_stream* stream, rankfold_callback callback, void* argument) {
  return translate_errors([&] {
    require_non_null(callback, "callback");
    get_stream(stream)->enqueue_callback(callback, argument);
  });
}

rankfold_status rankfold_stream_wait(rankfold_stream* stream, rankfold_event* event) {
  return translate_errors([&] { get_stream(stream)->enqueue_event_wait(get_event(event)); });
}

rankfold_status rankfold_event_create(rankfold_event** event) {
  return translate_errors([&] {
    require_non_null(event, "event") = nullptr;
    *event = new rankfold_event{std::make_shared<Event>()};
  });
}

rankfold_status rankfold_event_destroy(rankfold_event* event) {
  delete event;
  return RANKFOLD_OK;
}

rankfold_status rankfold_event_record(rankfold_event* event, rankfold_stream* stream) {
  return translate_errors([&] { Stream::enqueue_event_record(get_stream(stream), get_event(event)); });
}

rankfold_status rankfold_event_reset(rankfold_event* event) {
  return translate_errors([&] { get_event(event)->reset(); });
}

rankfold_status rankfold_event_query(rankfold_event* event) {
  return translate_errors([&] { get_event(event)->query(); });
}

rankfold_status rankfold_event_synchronize(rankfold_event* event) {
  return translate_errors([&] { get_event(event)->synchronize(); });
}

rankfold_status rankfold_event_elapsed(double* seconds, rankfold_event* start, rankfold_event* end) {
  return translate_errors([&] {
    require_non_null(seconds, "seconds") =
        Seconds(get_event(end)->query() - get_event(start)->query()).count();
  });
}
