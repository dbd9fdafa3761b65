#include "runtime/tuning_keys.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "runtime/error.hpp"

namespace hilt::tuning {
namespace {

using gemm::Blocks;
using hilt::name_of;
using tuning::name_of;

constexpr int64_t kMaxExtent = int64_t{1} << 30;

// The key=value words after a problem's first. Each is taken once, so that those left over can be refused.
class Fields {
 public:
  explicit Fields(std::istream& words) {
    for (std::string word; words >> word;) {
      const size_t sign = word.find('=');
      require(sign != word.npos, "'", word, "' must be written as key=value");
      require(values_.emplace(word.substr(0, sign), word.substr(sign + 1)).second, "'", word, "' repeats a field");
    }
  }

  std::string text(const char* key, const char* otherwise = nullptr) {
    const auto node = values_.extract(key);
    require(node || otherwise, "the problem has no ", key);
    return node ? node.mapped() : otherwise;
  }

  int64_t number(const char* key, int64_t least, int64_t most, const char* otherwise = nullptr) {
    const std::string digits = text(key, otherwise);
    int64_t value = -1;
    const char* end = digits.data() + digits.size();
    require(std::from_chars(digits.data(), end, value).ptr == end && value >= least && value <= most, key, " is '",
            digits, "', but must be from ", least, " to ", most);
    return value;
  }

  bool flag(const char* key, bool otherwise = false) { return number(key, 0, 1, otherwise ? "1" : "0"); }

  template <class Enum>
  Enum choice(const char* key, Enum last, const char* otherwise = nullptr) {
    const std::string name = text(key, otherwise);
    for (int i = 0; i <= static_cast<int>(last); ++i) {
      if (name == name_of(static_cast<Enum>(i))) return static_cast<Enum>(i);
    }
    throw std::invalid_argument(concat(key, " cannot be '", name, "'"));
  }

  void finish() const {
    if (!values_.empty()) throw std::invalid_argument(concat("there is no field '", values_.begin()->first, "'"));
  }

 private:
  std::map<std::string, std::string> values_;
};

// Only FP4 weights have tiles of 8 tokens.
int round_tokens(const gemm::Problem& p) {
  return round_up(p.m, p.m <= 8 && p.b == DType::E2M1 ? 8 : p.m <= 256 ? 16 : 64);
}

const char* accumulation_of(const gemm::Problem& p) {
  return p.fast_accum && is_fp8(p.a) ? "fast" : p.tf32 && p.a == DType::F32 ? "tf32" : "accurate";
}

gemm::Problem parse_gemm(Fields& fields) {
  gemm::Problem p{};
  p.m = fields.number("m", 1, kMaxExtent);
  p.n = fields.number("n", 1, 2 * kMaxExtent);
  p.k = fields.number("k", 0, kMaxExtent);
  p.batch = fields.number("batch", 1, INT32_MAX, "1");
  p.a = fields.choice("a", DType::E8M0);
  p.b = fields.choice("b", DType::E8M0);
  p.blocks = fields.choice("scales", Blocks::Nv, name_of(Blocks::None));
  p.a_transposed = fields.flag("a_transposed");
  p.b_transposed = fields.flag("b_transposed");
  p.gated = fields.flag("gated");
  p.tma_output = fields.flag("tma_output", true);
  p.swappable = !p.gated && (p.tma_output || p.a == DType::F32);
  const std::string accumulation = fields.text("accumulation");
  p.fast_accum = accumulation == "fast";
  p.tf32 = accumulation == "tf32";
  require(accumulation == accumulation_of(p), "accumulation is '", accumulation,
          "', but must be accurate, fast for FP8, or tf32 for fp32");
  return p;
}

sparse::Problem parse_sparse(Fields& fields) {
  sparse::Problem p{};
  p.rows = fields.number("rows", 1, kMaxExtent);
  p.taps = fields.number("taps", 1, kMaxExtent);
  p.inputs = fields.number("inputs", 1, kMaxExtent);
  p.outputs = fields.number("outputs", 1, kMaxExtent);
  p.dtype = fields.choice("dtype", DType::E8M0);
  p.plain = fields.flag("plain", true);
  return p;
}

}  // namespace

const char* name_of(Blocks blocks) {
  constexpr const char* kNames[] = {"outer", "block", "block2d", "mx", "nv"};
  return kNames[static_cast<int>(blocks)];
}

int64_t round_voxels(int64_t rows) { return round_up(rows, std::max<int64_t>(std::bit_floor<uint64_t>(rows) / 2, 64)); }

std::string key_of(const gemm::Problem& p) {
  return concat(gemm::Op::kName, " m=", round_tokens(p), " n=", p.n, " k=", p.k,
                p.batch == 1 ? "" : concat(" batch=", p.batch), " a=", p.a, " b=", p.b,
                p.blocks == Blocks::None ? "" : concat(" scales=", name_of(p.blocks)),
                p.a_transposed ? " a_transposed=1" : "", p.b_transposed ? " b_transposed=1" : "",
                p.gated ? " gated=1" : "", p.tma_output ? "" : " tma_output=0", " accumulation=", accumulation_of(p));
}

std::string key_of(const SparseProblem& problem) {
  const sparse::Problem& p = problem.sizes;
  return concat(problem.op, " rows=", round_voxels(p.rows), " taps=", p.taps, " inputs=", p.inputs,
                " outputs=", p.outputs, " dtype=", p.dtype, p.plain ? "" : " plain=0");
}

AnyProblem parse_problem(const std::string& text) {
  std::istringstream words(text);
  std::string op;
  words >> op;
  require(op == gemm::Op::kName || op == sparse::RowOp::kName || op == sparse::PairOp::kName, "the problem is a '", op,
          "', but must be a gemm, row_product or pair_product");
  Fields fields(words);
  const AnyProblem problem =
      op == gemm::Op::kName ? AnyProblem(parse_gemm(fields)) : SparseProblem{op, parse_sparse(fields)};
  fields.finish();
  return problem;
}

std::string canonical_key(const std::string& text) {
  return std::visit([](const auto& problem) { return key_of(problem); }, parse_problem(text));
}

}  // namespace hilt::tuning
