#include "transport/tcp/retransmit_buffer.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <list>

#include "reference.h"

namespace {

RC_GTEST_PROP(RetransmitBuffer, KeepsTheStreamTailAfterUserBuffersAreReleased, ()) {
  rankfold::tcp::RetransmitBuffer buffer;
  reference::Bytes stream;
  std::list<reference::Bytes> user_buffers;
  size_t begin = 0;
  for (int step = 0; step < 30; ++step) {
    const bool is_buffer_stable = *rc::gen::arbitrary<bool>();
    reference::Bytes& bytes =
        user_buffers.emplace_back(reference::make_random_bytes(*rc::gen::inRange(0, 300), step));
    stream.insert(stream.end(), bytes.begin(), bytes.end());
    buffer.append(bytes, is_buffer_stable);
    const size_t kept_bytes = *rc::gen::inRange(0, 2000);
    buffer.keep_last(kept_bytes);
    begin = std::max(begin, stream.size() - std::min(kept_bytes, stream.size()));
    const bool includes_stable = *rc::gen::arbitrary<bool>();
    buffer.release_user_buffers(includes_stable);
    if (!is_buffer_stable) std::fill(bytes.begin(), bytes.end(), std::byte{0});
    if (includes_stable) user_buffers.clear();
  }
  RC_ASSERT(buffer.begin() == begin);
  const bool has_tail =
      buffer.extract() == reference::Bytes(stream.data() + begin, stream.data() + stream.size());
  RC_ASSERT(has_tail);
}

}  // namespace
