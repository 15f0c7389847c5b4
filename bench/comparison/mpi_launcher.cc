// Ranks that mpiexec started, and MPI's collectives as the baseline.
#include <mpi.h>

#include "library.h"

namespace comparison {
namespace {

class MpiLibrary final : public Library {
 public:
  void* allocate(size_t bytes) const override {
    void* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(bytes), MPI_INFO_NULL, static_cast<void*>(&memory));
    return memory;
  }

  // MPI has no float narrower than fp32, no average and no pre-multiplied sum. It gets a cheaper call
  // instead: the same number of bytes as fp32, or a plain sum.
  Cell make_cell(const CellSpec& spec, RankInfo rank_info, Buffers buffers) const override {
    CellSpec mpi_spec = spec;
    if (spec.type >= RANKFOLD_FP8_E4M3 && spec.type < RANKFOLD_FP32) mpi_spec.type = RANKFOLD_FP32;
    if (spec.op == RANKFOLD_AVG || spec.op == rankfold::bench::kScaledSum) mpi_spec.op = RANKFOLD_SUM;
    Cell cell(mpi_spec, rank_info, buffers);
    if (cell.is_in_place && cell.is_any_of(Collective::reduce_scatter)) cell.output = cell.input;
    return cell;
  }

  void call(const Cell& cell) const override;
};

void MpiLibrary::call(const Cell& cell) const {
  static const std::array kTypes{MPI_INT8_T,   MPI_UINT8_T, MPI_INT16_T,  MPI_UINT16_T, MPI_INT32_T,
                                 MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T, MPI_FLOAT,    MPI_FLOAT,
                                 MPI_FLOAT,    MPI_FLOAT,   MPI_FLOAT,    MPI_DOUBLE};
  static const std::array kOps{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_SUM, MPI_BAND, MPI_BOR, MPI_BXOR};
  const auto type = kTypes[cell.type];
  const auto op = kOps[cell.op];
  const auto world = MPI_COMM_WORLD;
  const int count = static_cast<int>(cell.count);
  const int* const counts = cell.mpi_counts.data();
  const int* const displacements = cell.mpi_displacements.data();
  const int local_count = counts[cell.rank];
  const bool is_rooted = cell.is_any_of(Collective::reduce, Collective::gather, Collective::scatter);
  const bool is_in_place = cell.is_in_place && (!is_rooted || cell.rank == 0);
  const void* const in = is_in_place ? MPI_IN_PLACE : cell.input;
  void* const out = cell.output;
  switch (cell.collective) {
    case Collective::all_reduce:
      return void(MPI_Allreduce(in, out, count, type, op, world));
    case Collective::reduce:
      return void(MPI_Reduce(in, out, count, type, op, 0, world));
    case Collective::broadcast:
      return void(MPI_Bcast(out, count, type, 0, world));
    case Collective::reduce_scatter:
      return void(cell.has_variable_counts ? MPI_Reduce_scatter(in, out, counts, type, op, world)
                                           : MPI_Reduce_scatter_block(in, out, count, type, op, world));
    case Collective::all_gather:
      return void(cell.has_variable_counts
                      ? MPI_Allgatherv(in, local_count, type, out, counts, displacements, type, world)
                      : MPI_Allgather(in, count, type, out, count, type, world));
    case Collective::all_to_all:
      return void(cell.has_variable_counts ? MPI_Alltoallv(in, counts, displacements, type, out, counts,
                                                           displacements, type, world)
                                           : MPI_Alltoall(in, count, type, out, count, type, world));
    case Collective::gather:
      return void(cell.has_variable_counts
                      ? MPI_Gatherv(in, local_count, type, out, counts, displacements, type, 0, world)
                      : MPI_Gather(in, count, type, out, count, type, 0, world));
    case Collective::scatter: {
      void* const block = is_in_place ? MPI_IN_PLACE : out;
      return void(
          cell.has_variable_counts
              ? MPI_Scatterv(cell.input, counts, displacements, type, block, local_count, type, 0, world)
              : MPI_Scatter(cell.input, count, type, block, count, type, 0, world));
    }
    case Collective::send_recv:
      return void(MPI_Sendrecv(in, count, type, cell.get_next_rank(), 0, out, count, type,
                               cell.get_previous_rank(), 0, world, MPI_STATUS_IGNORE));
    case Collective::in_flight: {
      std::array<MPI_Request, kCallsInFlight> requests;
      for (size_t index = 0, offset = 0; index < kCallsInFlight;
           ++index, offset += cell.count * cell.element_bytes)
        MPI_Iallreduce(is_in_place ? in : cell.input + offset, cell.output + offset, count, type, op, world,
                       &requests[index]);
      return void(MPI_Waitall(kCallsInFlight, requests.data(), MPI_STATUSES_IGNORE));
    }
    case Collective::barrier:
      return void(MPI_Barrier(world));
    case Collective::split: {
      MPI_Comm child;
      MPI_Comm_split(world, 0, -cell.rank, &child);
      MPI_Barrier(child);
      return void(MPI_Comm_free(&child));
    }
  }
}

}  // namespace

RankInfo start_ranks(int rank_count) {
  RankInfo rank_info{};
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_info.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_info.rank_count);
  require(rank_info.rank_count == rank_count, "--ranks differs from the size of MPI_COMM_WORLD");
  return rank_info;
}

void finish_rank() { MPI_Finalize(); }

void broadcast_bytes(void* data, size_t bytes) {
  MPI_Bcast(data, static_cast<int>(bytes), MPI_BYTE, 0, MPI_COMM_WORLD);
}

std::unique_ptr<Library> make_mpi_library() { return std::make_unique<MpiLibrary>(); }

}  // namespace comparison
