#include "api/arguments.h"
#include "api/boundary.h"
#include "p2p/tag_matcher.h"

using namespace rankfold;

struct rankfold_transfer {
  std::shared_ptr<Transfer> transfer;
};

namespace {

rankfold_status post_transfer(CallArguments arguments, int64_t tag, rankfold_comm* comm,
                              rankfold_transfer** transfer) {
  return translate_errors([&] {
    require_non_null(transfer, "transfer") = nullptr;
    Communicator& communicator = get_communicator(comm);
    const bool is_any_rank = arguments.collective == Collective::recv && arguments.root == RANKFOLD_ANY_RANK;
    if (is_any_rank) arguments.root = communicator.rank();  // A placeholder that passes the range check.
    Request request;
    fill_request(request, arguments, communicator);
    if (is_any_rank) request.args().signature.root = kAnyRank;
    auto handle = std::make_unique<rankfold_transfer>();
    handle->transfer = TagMatcher::get(communicator).post_transfer(request.args(), tag);
    *transfer = handle.release();
  });
}

}  // namespace

rankfold_status rankfold_send_tagged(const void* send, size_t count, rankfold_type type, int peer,
                                     int64_t tag, rankfold_comm* comm, rankfold_transfer** transfer) {
  return post_transfer({Collective::send, send, nullptr, count, type, {}, peer}, tag, comm, transfer);
}

rankfold_status rankfold_recv_tagged(void* recv, size_t count, rankfold_type type, int peer, int64_t tag,
                                     rankfold_comm* comm, rankfold_transfer** transfer) {
  return post_transfer({Collective::recv, nullptr, recv, count, type, {}, peer}, tag, comm, transfer);
}

rankfold_status rankfold_transfer_wait(rankfold_transfer* transfer, double timeout_seconds, int* peer) try {
  Transfer& state = *require_non_null(transfer, "transfer").transfer;
  if (!state.is_done && !state.tag_matcher->wait_for_transfer(state, make_checked_deadline(timeout_seconds)))
    return report_error({RANKFOLD_BUSY, "the transfer has not finished yet"});
  if (state.error) return report_error(*state.error);
  if (peer != nullptr) *peer = state.args.signature.root;
  return RANKFOLD_OK;
} catch (const std::exception&) {
  return report_error(get_current_error());
}

int rankfold_transfer_is_done(const rankfold_transfer* transfer) {
  return transfer != nullptr && transfer->transfer->is_done ? 1 : 0;
}

rankfold_status rankfold_transfer_destroy(rankfold_transfer* transfer) {
  delete transfer;
  return RANKFOLD_OK;
}
