// Causal grouped-query attention over a KV cache.
#include <array>
#include <cmath>
#include <cstring>
#include <format>

#include "checks.h"
#include "float_access.h"

namespace rankfold::ops {
namespace {

enum Input : size_t { kQuery, kKey, kValue, kPositions, kKeyCache, kValueCache };

std::vector<Spec> infer_attention_output(const Inputs& in) {
  const Spec& query = in[kQuery];
  require_float(in, kQuery);
  require_dimensions(in, kQuery, 2);
  const Shape batch_shape(query.shape.begin(), query.shape.end() - 2);
  const Shape& cache = in[kKeyCache].shape;
  if (in[kKeyCache].type != query.type || cache.size() != batch_shape.size() + 3 ||
      in[kKeyCache].count() == 0 || !std::equal(batch_shape.begin(), batch_shape.end(), cache.begin())) {
    in.refuse(
        kKeyCache,
        std::format("have the type and batch dimensions of {}, followed by [kv_heads, capacity, head_dim]",
                    to_string(query)));
  }
  require_spec(in, kValueCache, in[kKeyCache], kKeyCache);
  Spec key = query;
  key.shape.back() = cache[batch_shape.size()] * cache.back();
  if (query.columns() == 0 || query.columns() % key.columns() != 0)
    in.refuse(kQuery, std::format("have a multiple of the heads of {}", to_string(in[kKeyCache])));
  require_spec(in, kKey, key, kKeyCache);
  require_spec(in, kValue, key, kKeyCache);
  require_indices(in, kPositions);
  require_spec(in, kPositions, {in[kPositions].type, {query.shape.begin(), query.shape.end() - 1}}, kQuery);
  return {query};
}

class Attention {
 public:
  Attention(const Inputs& in, float scale)
      : type_(in[kQuery].type),
        position_type_(in[kPositions].type),
        tokens_per_sequence_(in[kPositions].columns()),
        total_token_count_(in[kPositions].count()),
        head_dim_(in[kKeyCache].columns()),
        capacity_(in[kKeyCache].shape.rbegin()[1]),
        kv_head_count_(in[kKey].columns() / head_dim_),
        queries_per_kv_head_(in[kQuery].columns() / in[kKey].columns()),
        head_bytes_(head_dim_ * rankfold_type_size(type_)),
        blocks_per_kv_head_((tokens_per_sequence_ * queries_per_kv_head_ + kRowBlockSize - 1) /
                            kRowBlockSize),
        scale_(scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(head_dim_))) {}

  Tiling tiling() const {
    return {tokens_per_sequence_ > 0
                ? total_token_count_ / tokens_per_sequence_ * kv_head_count_ * blocks_per_kv_head_
                : 0,
            (blocks_per_kv_head_ + 7) / 8};
  }

  void store(const Launch& launch) const {
    for (size_t token = 0; token < total_token_count_; ++token) {
      const int64_t position = load_index(launch.inputs[kPositions], position_type_, token);
      if (static_cast<size_t>(position) >= capacity_)
        throw_invalid_argument("`positions` holds {}, but the cache capacity is {} tokens", position,
                               capacity_);
    }
    for (size_t token = 0; token < total_token_count_; ++token) {
      for (size_t head = 0; head < kv_head_count_; ++head) {
        const size_t from = (token * kv_head_count_ + head) * head_bytes_;
        const size_t to = ((token / tokens_per_sequence_ * kv_head_count_ + head) * capacity_ +
                           get_context_length(launch, token) - 1) *
                          head_bytes_;
        std::memmove(launch.inputs[kKeyCache] + to, launch.inputs[kKey] + from, head_bytes_);
        std::memmove(launch.inputs[kValueCache] + to, launch.inputs[kValue] + from, head_bytes_);
      }
    }
  }

  // A work unit is up to kRowBlockSize queries that share one KV head, so the head is read once for all of
  // them.
  void attend(const Launch& launch) const {
    const size_t size = rankfold_type_size(type_);
    std::vector<float> rows(kRowBlockSize * head_dim_);
    std::vector<float> scores;
    for (size_t unit = launch.begin; unit < launch.end; ++unit) {
      const size_t cache_head = unit / blocks_per_kv_head_;  // Index over the KV heads of all sequences.
      const size_t first = unit % blocks_per_kv_head_ * kRowBlockSize;
      const size_t count = std::min(kRowBlockSize, tokens_per_sequence_ * queries_per_kv_head_ - first);
      std::array<size_t, kRowBlockSize> offsets{};
      std::array<size_t, kRowBlockSize> lengths{};
      for (size_t row = 0; row < count; ++row) {
        const size_t token =
            cache_head / kv_head_count_ * tokens_per_sequence_ + (first + row) / queries_per_kv_head_;
        offsets[row] = ((token * kv_head_count_ + cache_head % kv_head_count_) * queries_per_kv_head_ +
                        (first + row) % queries_per_kv_head_) *
                       head_dim_ * size;
        lengths[row] = get_context_length(launch, token);
        get_simd_kernels().convert_to_fp32(launch.inputs[kQuery] + offsets[row], type_,
                                           &rows[row * head_dim_], head_dim_);
      }
      const size_t max_length = *std::max_element(lengths.begin(), lengths.end());
      const auto cache = [&](Input input) {
        return Matrix{launch.inputs[input] + cache_head * capacity_ * head_bytes_, type_, max_length,
                      head_dim_};
      };
      scores.resize(count * max_length);
      get_simd_kernels().dot_products(rows.data(), count, cache(kKeyCache), scores.data());
      for (size_t row = 0; row < count; ++row) {
        float* const row_scores = scores.data() + row * max_length;
        get_simd_kernels().softmax(row_scores, lengths[row], scale_);
        std::fill(row_scores + lengths[row], row_scores + max_length, 0);
      }
      get_simd_kernels().weighted_sums(scores.data(), count, cache(kValueCache), rows.data());
      for (size_t row = 0; row < count; ++row)
        get_simd_kernels().convert_from_fp32(&rows[row * head_dim_], launch.outputs[0] + offsets[row], type_,
                                             head_dim_);
    }
  }

 private:
  size_t get_context_length(const Launch& launch, size_t token) const {
    return load_index(launch.inputs[kPositions], position_type_, token) + 1;
  }

  rankfold_type type_;
  rankfold_type position_type_;
  size_t tokens_per_sequence_;
  size_t total_token_count_;
  size_t head_dim_;
  size_t capacity_;
  size_t kv_head_count_;
  size_t queries_per_kv_head_;
  size_t head_bytes_;
  size_t blocks_per_kv_head_;
  float scale_;
};

}  // namespace

Operation attention(float scale) {
  const auto prepare = [=](const Inputs& in, const std::vector<Spec>& /*out*/) {
    const Attention implementation(in, scale);
    return Prepared{
        {{"store", {}, [=](const Launch& launch) { implementation.store(launch); }},
         {"attend", implementation.tiling(), [=](const Launch& launch) { implementation.attend(launch); }}}};
  };
  return Operation({"attention",
                    {"query", "key", "value", "positions", "key_cache", "value_cache"},
                    infer_attention_output,
                    prepare,
                    std::format("{}", scale)});
}

}  // namespace rankfold::ops
