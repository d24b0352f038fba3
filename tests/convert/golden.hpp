// Reads the recorded results in data/, and compares against them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "digest.hpp"
#include "functions.hpp"

namespace treadle::golden {

/// One function's recorded results.
struct Record {
  Declaration function;
  Type source;
  Type result;
  u64 quick;
  u64 full;
  std::vector<u64> edge_inputs;
  std::vector<u64> edge_results;
};

inline Type type_named(const std::string& name) {
  static const std::map<std::string, Type> types = {
      {"char", {Kind::signed_integer, 8}},
      {"short", {Kind::signed_integer, 16}},
      {"int", {Kind::signed_integer, 32}},
      {"ll", {Kind::signed_integer, 64}},
      {"uchar", {Kind::unsigned_integer, 8}},
      {"ushort", {Kind::unsigned_integer, 16}},
      {"uint", {Kind::unsigned_integer, 32}},
      {"ull", {Kind::unsigned_integer, 64}},
      {"hiloint", {Kind::unsigned_integer, 64}},
      {"double", {Kind::floating, 64, 0x7ff0000000000001}},
      {"float", {Kind::floating, 32, 0x7f800001}},
      {"half", {Kind::floating, 16, 0x7c01}},
      {"bfloat16", {Kind::floating, 16, 0x7f81}},
      {"e4m3", {Kind::floating, 8, 0x7f}},
      {"e5m2", {Kind::floating, 8, 0x7d}},
      {"e8m0", {Kind::floating, 8}},  // Its one NaN is all-ones already.
      {"e2m1", {Kind::floating, 4}},
  };
  return types.at(name);
}

/// Positioned after the header line, and reading numbers as hexadecimal.
inline std::ifstream open_table(const std::string& name) {
  const std::string path = std::string(TREADLE_CONVERT_DATA) + "/" + name;
  std::ifstream in(path);
  std::string header;
  if (!std::getline(in, header)) throw std::runtime_error("cannot read " + path);
  in >> std::hex;
  return in;
}

inline std::vector<Record> read_records() {
  std::map<std::string, Record> by_name;
  std::string name, source, result;
  u64 quick = 0, full = 0;
  for (auto in = open_table("digests.tsv"); in >> name >> source >> result >> quick >> full;) {
    Record record{{}, type_named(source), type_named(result), quick, full, {}, {}};
    const bool bit_cast = name.find("_as_") != std::string::npos || source == "hiloint";
    if (bit_cast) record.result.first_nan = 0;
    by_name[name] = record;
  }
  u64 input = 0, output = 0;
  for (auto in = open_table("edges.tsv"); in >> name >> input >> output;) {
    by_name.at(name).edge_inputs.push_back(input);
    by_name.at(name).edge_results.push_back(output);
  }

  std::vector<Record> records;
  for (const Declaration& function : declarations) {
    Record& record = by_name[std::string(function.name)];
    if (record.edge_inputs.empty()) {
      throw std::runtime_error("no data for " + std::string(function.name));
    }
    record.function = function;
    records.push_back(record);
  }
  if (records.size() != by_name.size()) throw std::runtime_error("the data has more functions");
  return records;
}

inline const std::vector<Record>& records() {
  static const std::vector<Record> all = read_records();
  return all;
}

inline void expect_edges(const Record& record, const u64* results) {
  for (std::size_t i = 0; i < record.edge_inputs.size(); ++i) {
    EXPECT_EQ(results[i], record.edge_results[i])
        << record.function.name << std::hex << " of " << record.edge_inputs[i] << " gave "
        << results[i] << ", not " << record.edge_results[i];
  }
}

inline void expect_digest(const Record& record, Depth depth, u64 digest) {
  EXPECT_EQ(digest, depth == Depth::full ? record.full : record.quick) << record.function.name;
}

/// Inputs for the generic conversions: every value of a type of up to 8 bits; for the others, the
/// edge inputs of all functions from a type of that kind and width, and `count` more.
inline std::vector<u64> sample_inputs(Type type, u64 count) {
  std::vector<u64> inputs;
  inputs.reserve(count);
  for (u64 i = 0; i < (type.width <= 8 ? u64{1} << type.width : count); ++i) {
    inputs.push_back(type.width <= 8 ? i : type.width == 16 ? mix(i) & 0xffff : generate(type, i));
  }
  for (const Record& record : records()) {
    if (record.function.source != type) continue;
    inputs.insert(inputs.end(), record.edge_inputs.begin(), record.edge_inputs.end());
  }
  std::sort(inputs.begin(), inputs.end());
  inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
  return inputs;
}

}  // namespace treadle::golden
