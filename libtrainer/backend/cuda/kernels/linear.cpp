#include "gemm.hpp"
#include "kernels/kernels.hpp"
#include "transfer.hpp"

// Operands are copied in the GEMM's format, with rows of whole 16-byte groups and zeros for padding. A
// column of ones after x's features makes the bias one more column of the weights, in both directions.
namespace trainer::internal::cuda {
namespace {

int padded_input(const LinearOperands& operands) { return round_up(operands.input + 1, 8); }

Transfer with_ones(const LinearOperands& operands, const Matrix& to) {
  return {.from = Matrix::of(operands.x, operands.input),
          .to = to,
          .rows = operands.rows,
          .width = operands.input,
          .tail = padded_input(operands) - operands.input,
          .tail_if_real = 1};
}

// Writes a GEMM [rows, n] to a dense matrix. One whose rows aren't aligned would get a slow kernel, so it
// is computed beside and copied.
void multiply_into(const Device& device, Arena& arena, Gemm gemm, float* result) {
  gemm.c = Matrix::of(result, gemm.n);
  if (gemm.n % 4 == 0) return device.gemms->run(device.queue(arena), gemm);
  const Operand aligned(arena, gemm.m, round_up(gemm.n, 4), Format::fp32);
  const Transfer copy{aligned, gemm.c, plain_rows(gemm.m), static_cast<int>(gemm.n)};
  gemm.c = aligned;
  device.gemms->run(device.queue(arena), gemm);
  run(device.queue(arena), {copy});
}

}  // namespace

template <>
void execute(const Device& device, Arena& arena, const op::Linear& operation) {
  const auto& [operands, bias, y] = operation;
  const auto [rows, input, output, precision, x, weight] = operands;
  const int width = padded_input(operands);
  const Operand x_operand(arena, rows.count(), width, format_of(precision));
  const Operand weights(arena, output, width, format_of(precision));
  run(device.queue(arena),
      {with_ones(operands, x_operand),
       {Matrix::of(weight, input), weights, plain_rows(output), input},
       {Matrix::of(bias, 1), weights.at(0, input), plain_rows(output), 1, width - input - 1}});
  multiply_into(device, arena,
                {.m = rows.count(),
                 .n = output,
                 .k = width,
                 .a = x_operand,
                 .b = weights,
                 .b_transposed = true,
                 .tf32 = precision == Precision::tf32},
                y);
}

template <>
void execute(const Device& device, Arena& arena, const op::LinearBackward& operation) {
  const auto& [operands, dy, dx, dweight, dbias] = operation;
  const auto [rows, input, output, precision, x, weight] = operands;
  const Format format = format_of(precision);
  const bool tf32 = precision == Precision::tf32;
  const int width = padded_input(operands);
  const int padded_output = round_up(output, 8);

  const Operand dy_operand(arena, rows.count(), padded_output, format);
  const Operand weights = dx != nullptr ? Operand(arena, output, width, format) : Operand();
  const Operand x_operand = dweight != nullptr ? Operand(arena, rows.count(), width, format) : Operand();
  std::vector<Transfer> copies{{Matrix::of(dy, output), dy_operand, rows, output, padded_output - output}};
  if (dx != nullptr)
    copies.push_back({Matrix::of(weight, input), weights, plain_rows(output), input, width - input});
  if (dweight != nullptr) copies.push_back(with_ones(operands, x_operand));
  run(device.queue(arena), copies);

  if (dx != nullptr) {
    multiply_into(device, arena,
                  {.m = rows.count(), .n = input, .k = output, .a = dy_operand, .b = weights, .tf32 = tf32},
                  dx);
  }
  if (dweight == nullptr) return;
  const Operand sums(arena, padded_output, width, Format::fp32);
  device.gemms->run(device.queue(arena), {.m = padded_output,
                                          .n = width,
                                          .k = rows.count(),
                                          .a = dy_operand,
                                          .b = x_operand,
                                          .c = sums,
                                          .a_transposed = true,
                                          .tf32 = tf32});
  run(device.queue(arena), {{.from = sums,
                             .to = Matrix::of(dweight, input),
                             .rows = plain_rows(output),
                             .width = input,
                             .add = true},
                            {.from = sums.at(0, input),
                             .to = Matrix::of(dbias, 1),
                             .rows = plain_rows(output),
                             .width = 1,
                             .add = true}});
}

}  // namespace trainer::internal::cuda
