#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "benchdnn/reader.hpp"

namespace treadle::cli {
namespace {

using Lines = std::vector<std::string>;
using Names = std::set<std::string>;

Lines lines_of(const std::vector<Case>& cases) {
  Lines lines;
  for (const Case& problem : cases) lines.push_back(problem.line);
  return lines;
}

Case one(const std::string& line) {
  const std::vector<Case> cases = read_line(line);
  EXPECT_EQ(cases.size(), 1U) << line;
  return cases.at(0);
}

template <class Op>
Op op(const std::string& line) {
  const Case problem = one(line);
  EXPECT_EQ(problem.skip + problem.unsupported, "") << line;
  return std::get<Op>(problem.op);
}

void expect_error(const std::string& line, const std::string& part) {
  try {
    read_line(line);
    ADD_FAILURE() << "no error for " << line;
  } catch (const ReadError& error) {
    EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
  }
}

TEST(Benchdnn, ListsMultiplyInBenchdnnsOrder) {
  EXPECT_EQ(lines_of(read_line("--gnorm --flags=,CH --dt=f32,f16 g1ic4")),
            (Lines{"--gnorm --dt=f32 g1ic4", "--gnorm --flags=CH --dt=f32 g1ic4",
                   "--gnorm --dt=f16 g1ic4", "--gnorm --flags=CH --dt=f16 g1ic4"}));
}

TEST(Benchdnn, OptionsLastUntilTheyAreClearedOrTheDriverChanges) {
  EXPECT_EQ(lines_of(read_line("--eltwise --dt=f16 --alg=exp 1 2 --dt= 3 --reset 4 --dt=s8 5 "
                               "--sum 6 --eltwise 7")),
            (Lines{"--eltwise --dt=f16 --alg=exp 1", "--eltwise --dt=f16 --alg=exp 2",
                   "--eltwise --alg=exp 3", "--eltwise 4", "--eltwise --dt=s8 5", "--sum 6",
                   "--eltwise 7"}));
}

TEST(Benchdnn, NamesAndMatch) {
  EXPECT_EQ(one(R"(--gnorm g1ic4n"stem")").name, "stem");
  EXPECT_EQ(one(R"(--binary 2x3:1x3_n"res 2:a*3")").name, "res 2:a*3");
  EXPECT_EQ(one("--sum 4nbare").line, R"(--sum 4_n"bare")");
  EXPECT_EQ(one(R"(--sum --match=.*b[0-9] 4_n"a1" 5_n"b1")").name, "b1");
}

TEST(Benchdnn, ImplementationFilters) {
  const auto cases = read_line("--skip-impl=a --sum --impl=ref,b --skip-impl=c 4 --reset 4");
  ASSERT_EQ(cases.size(), 2U);
  EXPECT_EQ(cases[0].plan_options.only, (Lines{"reference", "b"}));
  EXPECT_EQ(cases[0].plan_options.exclude, (Lines{"a", "c"}));
  EXPECT_EQ(cases[1].line, "--sum --skip-impl=a 4");
}

TEST(Benchdnn, IgnoresWhatCannotChangeAResult) {
  EXPECT_EQ(one("--mode=P -v5 --sum --engine=gpu --attr-scratchpad=user,library 4").line,
            "--sum 4");
}

TEST(Benchdnn, GroupNormDescriptors) {
  const auto plain = op<GroupNorm>("--gnorm g2ic4");
  EXPECT_EQ(plain.src, TensorDesc({2, 4}, DType::f32));
  EXPECT_EQ(plain.groups, 2);
  EXPECT_EQ(plain.epsilon, 0.0625F);
  EXPECT_EQ(op<GroupNorm>("--gnorm g2ic4id3").src.dims(), (Dims{2, 4, 3, 3, 3}));
  EXPECT_EQ(op<GroupNorm>("--gnorm --mb=7 g2mb1_ic4ih3").src.dims(), (Dims{7, 4, 3, 3}));
  EXPECT_EQ(op<GroupNorm>("--gnorm g2mb0ic4ih0iw5").src.dims(), (Dims{0, 4, 0, 5}));
  EXPECT_EQ(op<GroupNorm>("--gnorm g2ic4iw9eps1e-05_nname").epsilon, 1e-5F);
  EXPECT_EQ(op<GroupNorm>("--gnorm eps1e+02g2ic4").epsilon, 100);
}

TEST(Benchdnn, GroupNormFlags) {
  const auto optional = [](const std::string& options) {
    return one("--gnorm " + options + " g1ic4").optional;
  };
  EXPECT_EQ(optional("--flags=C"), (Names{"scale", "mean", "variance"}));
  EXPECT_EQ(optional("--flags=GH"), (Names{"shift"}));
  EXPECT_EQ(optional("--dir=FWD_I"), Names{});
  EXPECT_EQ(optional("--dir=BWD_D --flags=CH"), (Names{"scale"}));
  EXPECT_EQ(optional("--dir=BWD_DW --flags=CH"), (Names{"scale", "diff_scale", "diff_shift"}));
  EXPECT_EQ(optional("--dir=BWD_DW --flags=S"), (Names{"diff_scale"}));
  EXPECT_EQ(op<GroupNorm>("--gnorm --flags=G g1ic4").statistics, Statistics::supplied);
}

TEST(Benchdnn, GroupNormBackwardTensors) {
  const Dims dims{2, 4, 3};
  const auto two = op<GroupNormBackward>("--gnorm --dir=BWD_D --dt=f16:f32 --tag=axb:abx g1ic4iw3");
  EXPECT_EQ(two.diff_dst, TensorDesc(dims, DType::f32));
  EXPECT_EQ(two.diff_src, TensorDesc(dims, DType::f16, "axb"));
  const auto three = op<GroupNormBackward>(
      "--gnorm --dir=BWD_D --ss_dt=f16 --dt=f16:f32:bf16 --tag=abx:abx:@40x4x1 g1ic4iw3");
  EXPECT_EQ(three.diff_src, TensorDesc::strided(dims, DType::bf16, {40, 4, 1}));
  EXPECT_EQ(three.parameter_type, DType::f16);
}

TEST(Benchdnn, Sum) {
  EXPECT_EQ(op<Sum>("--sum scalar").srcs, std::vector(2, TensorDesc({}, DType::f32)));
  const auto sum = op<Sum>("--sum --sdt=s8:u8:f16 --ddt=undef --stag=ba:ab:ab --scales=1:2:-3 2x3");
  EXPECT_EQ(sum.scales, (std::vector<float>{1, 2, -3}));
  EXPECT_EQ(sum.dst, TensorDesc({2, 3}, DType::s8, "ba"));
}

TEST(Benchdnn, EltwiseDstForms) {
  EXPECT_EQ(op<Eltwise>("--eltwise --alg=tanh_dst 4").function.alg, EltwiseAlg::tanh);
  const auto backward =
      op<EltwiseBackward>("--eltwise --dir=bwd_d --alg=ELTWISE_ELU_USE_DST_FOR_BWD --alpha=2 4");
  EXPECT_TRUE(backward.dst.given() && !backward.src.given());
  EXPECT_EQ(backward.function.alpha, 2);
  EXPECT_TRUE(op<EltwiseBackward>("--eltwise --dir=BWD_D 4").src.given());
}

TEST(Benchdnn, BinaryShapes) {
  const auto add = op<Binary>("--binary --stag=axb:any 8x1x5:1x3");
  EXPECT_EQ(add.src1.dims(), (Dims{1, 3, 1}));
  EXPECT_EQ(add.dst.dims(), (Dims{8, 3, 5}));
  EXPECT_EQ(op<Binary>("--binary --stag=axb:abx 2x3x5:1x3x1").dst.tag(), "acb");
  EXPECT_EQ(op<Binary>("--binary --alg=SELECT 2x3:1x3").condition, TensorDesc({2, 3}, DType::s8));
  EXPECT_EQ(op<Binary>("--binary --alg=select --sdt=f32:f32:u8 2x3:1x3:2x1").condition,
            TensorDesc({2, 1}, DType::u8));
}

TEST(Benchdnn, PostOps) {
  const PostOps steps =
      op<Eltwise>(
          "--eltwise --attr-post-ops=linear:1e+10:-2+add:bf16:per_oc+mul:s8:5:cba+"
          "prelu:per_tensor+prelu:1:f16:abx+sum:0.5:3:s32 2x3x4")
          .post_ops;
  ASSERT_EQ(steps.size(), 6U);
  EXPECT_EQ(std::get<Activation>(steps[0]).alpha, 1e10F);
  EXPECT_EQ(std::get<Activation>(steps[0]).beta, -2);
  EXPECT_EQ(std::get<BinaryPostOp>(steps[1]).operand, TensorDesc({1, 3, 1}, DType::bf16));
  EXPECT_EQ(std::get<BinaryPostOp>(steps[2]).operand, TensorDesc({2, 1, 4}, DType::s8, "cba"));
  EXPECT_EQ(std::get<PReluPostOp>(steps[3]).slope, TensorDesc({2, 3, 4}, DType::f32, "axb"));
  EXPECT_EQ(std::get<PReluPostOp>(steps[4]).slope, TensorDesc({2, 1, 1}, DType::f16));
  const auto sum = std::get<SumPostOp>(steps[5]);
  EXPECT_TRUE(sum.scale == 0.5F && sum.zero_point == 3 && sum.dtype == DType::s32);
}

TEST(Benchdnn, ScalesAndZeroPoints) {
  const Case problem =
      one("--reorder --sdt=s8 --ddt=u8 --attr-scales=src:common:0.5+dst:per_dim_1 "
          "--attr-zero-points=src:3+dst:common:-2147483647 2x3");
  const auto& reorder = std::get<Reorder>(problem.op);
  EXPECT_EQ(reorder.src_quantization.scale, per_tensor);
  EXPECT_EQ(reorder.dst_quantization.scale, per_axis(1));
  EXPECT_EQ(reorder.src_quantization.zero_point, 3U);
  using Constants = std::map<std::string, double>;
  EXPECT_EQ(problem.constants, (Constants{{"src_quantization.scale", 0.5},
                                          {"dst_quantization.zero_point", -2147483647}}));
  EXPECT_EQ(one("--binary --attr-scales=src:common:2+src1:common 4:4").constants,
            (Constants{{"src0_quantization.scale", 2}}));
}

TEST(Benchdnn, ReorderOptions) {
  const Case problem =
      one("--reorder --sdt=f64 --ddt=f8_e4m3 --strides=8x1: --dtag=ba --cross-engine=gpu2cpu "
          "--saturate=true --attr-rounding-mode=dst:stochastic:7 2x3");
  const auto& reorder = std::get<Reorder>(problem.op);
  EXPECT_EQ(reorder.src, TensorDesc::strided({2, 3}, DType::f64, {8, 1}));
  EXPECT_EQ(reorder.dst, TensorDesc({2, 3}, DType::e4m3, "ba"));
  EXPECT_EQ(reorder.rounding, Rounding::stochastic);
  EXPECT_EQ(reorder.overflow, Overflow::saturate);
  EXPECT_EQ(problem.constants.at("seed"), 7);
  EXPECT_EQ(problem.cross_engine, CrossEngine::gpu2cpu);
  EXPECT_EQ(op<Reorder>("--reorder --attr-rounding-mode=dst:down 4").rounding, Rounding::down);
}

TEST(Benchdnn, SkipsWhatHasNoMeaning) {
  for (const char* line : {
           "--eltwise --alg=clip --alpha=2 --beta=1 4",
           "--eltwise --alg=relu_dst --alpha=-1 4",
           "--eltwise --alg=round --dir=BWD_D 4",
           "--gnorm --dt=f32:s8 --inplace=true g1ic4",
           "--binary --inplace=true 1x4:3x4",
       }) {
    EXPECT_NE(one(line).skip, "") << line;
  }
  const Case valid = one("--binary --inplace=TRUE 3x4:1x4");
  EXPECT_TRUE(valid.in_place && valid.skip.empty());
}

TEST(Benchdnn, WhatTreadleCannotExpressSpoilsOnlyItself) {
  for (const char* line : {
           "--reorder --ddt=s4,s8 4x4",
           "--reorder --dtag=abc,ab 4x4",
           "--reorder --oflag=s8s8_comp:1, 4x4",
           "--reorder --attr-scales=src:per_tensor:f32:2x1, 4x4",
           "--eltwise --attr-dropout=0.5, 4",
           "--eltwise --dir=BWD_D,FWD_D --attr-post-ops=relu 4",
           "--sum --attr-scales=src:common:2, 4",
           "--sum 4294967296x4294967296 4",
       }) {
    const auto cases = read_line(line);
    ASSERT_EQ(cases.size(), 2U) << line;
    EXPECT_NE(cases[0].unsupported, "") << line;
    EXPECT_EQ(cases[1].unsupported, "") << line;
  }
}

TEST(Benchdnn, ErrorsNameTheWordAndTheRule) {
  expect_error("--sum --colour=red 4", "--colour=red: --sum has no such option");
  expect_error("--eltwise --dt=f32,f33 4", "--dt=f32,f33: 'f33' must be a type");
  expect_error("--eltwise --tag=banana 4", "'banana' must be a tag");
  expect_error("--eltwise --alpha=1x 4", "'1x' must be a number");
  expect_error("--eltwise --attr-post-ops=relu+ 4", "'' must be sum, prelu");
  expect_error("--brgemm 4", "--brgemm: Treadle lacks this driver");
  expect_error("--dt=f32 4", "a driver must come first");
  expect_error("--sum 4 --ddt=f16", "--ddt=f16: no problem follows");
  expect_error("--sum 4x-1", "must be a shape");
  expect_error("--sum --scales=1:2:3 4", "--scales has 3 items");
  expect_error("--gnorm ic4", "must give g");
  expect_error("--gnorm g1ic4id2ih2", "must give iw");
  expect_error("--gnorm g1ic4oc4", "'oc' must be one of");
  expect_error("--gnorm g1ic99999999999999999999", "64-bit integer");
  expect_error("--reorder --stag=ba --strides=4x1: 2x2", "only one");
  expect_error("--sum --match=[ 4", "regular expression");
  const std::string list(100, ',');
  expect_error("--eltwise --alpha=" + list + " --beta=" + list + " --mb=" + list + " 4",
               "max_combinations");
}

class BenchdnnFiles : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = folder_ / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << text;
    return path.string();
  }

 private:
  std::filesystem::path folder_ = testing::TempDir() + "benchdnn-" + std::to_string(getpid());
};

TEST_F(BenchdnnFiles, NestedBatchesShareTheirOptions) {
  write("inner/shapes", "2 # 9\n--alg=exp");
  write("inner/set", "--dt=f16 --batch=shapes --batch=shapes");
  EXPECT_EQ(
      lines_of(read_command({"--eltwise", "--batch=" + write("all", "--batch=inner/set"), "3"})),
      (Lines{"--eltwise --dt=f16 2", "--eltwise --dt=f16 --alg=exp 2",
             "--eltwise --dt=f16 --alg=exp 3"}));
}

TEST_F(BenchdnnFiles, UntidyFilesReadLikeCleanOnes) {
  const std::string untidy = write("untidy",
                                   "\xEF\xBB\xBF# a comment\r\n\r\n--eltwise\t--alg=exp,\\\r\n"
                                   "   log, \\\r\n  abs \\\r\n --dt=f16 \\\r\n 4\t\r\n");
  const Lines clean = lines_of(read_line("--eltwise --alg=exp,log,abs --dt=f16 4"));
  EXPECT_EQ(lines_of(read_command({"--batch=" + untidy})), clean);
  EXPECT_EQ(lines_of(read_suite(untidy)), clean);
}

TEST_F(BenchdnnFiles, ErrorsNameTheFileAndTheLine) {
  const std::string inner = write("inner", "4\n\n--ddt=f33 4");
  expect_error("--sum --batch=" + write("outer", "--batch=inner"), inner + ":3: --ddt=f33: ");
  write("b", "--batch=./a");
  expect_error("--sum --batch=" + write("a", "--batch=b"), "includes itself");
  expect_error("--sum --batch=" + write("c", "--batch=absent"), "c:1: --batch=absent: cannot read");
  expect_error("--suite=" + write("d", "--sum 4\n--gnrom g1ic4"), "d:2: --gnrom: ");
}

TEST_F(BenchdnnFiles, SuiteLinesStandAlone) {
  const std::string suite =
      write("suite", "--sum --ddt=f16 4\n--brgemm 4x4:4x4\n--sum 5\n--reorder 6");
  const auto cases = read_suite(suite);
  EXPECT_EQ(lines_of(cases),
            (Lines{"--sum --ddt=f16 4", "--brgemm 4x4:4x4", "--sum 5", "--reorder 6"}));
  EXPECT_EQ(cases.at(1).skip, "Treadle has no --brgemm");
  EXPECT_EQ(one("--suite=" + suite + " --reorder").line, "--reorder 6");
  expect_error("--suite=" + suite + " --ddt=s8", "beside --suite");
}

TEST(Benchdnn, EveryLineOfTheSuitesReplays) {
  int replayed = 0;
  for (const auto& file : std::filesystem::directory_iterator(TREADLE_SUITES)) {
    if (file.path().extension() != ".txt") continue;
    for (const Case& problem : read_suite(file.path())) {
      EXPECT_EQ(problem.unsupported, "") << problem.line;
      if (!problem.skip.empty()) continue;
      const Case again = one(problem.line);
      EXPECT_EQ(again.line, problem.line);
      EXPECT_EQ(again.optional, problem.optional);
      ++replayed;
    }
  }
  EXPECT_GT(replayed, 1000);
}

}  // namespace
}  // namespace treadle::cli
