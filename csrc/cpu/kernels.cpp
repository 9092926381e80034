// Compiled once for each instruction set, with GENFAST_KERNEL_SET naming the table to define.
#include "feature_matrix.h"
#include "loss.h"
#include "signs.h"

namespace genfast {
namespace {

template <class T>
constexpr Kernels<T> kKernels{features<T>,         features_backward<T>, contract<T>,
                              ball_distance_sq<T>, enclosing_loss<T>,    signs<T>};

}  // namespace

const KernelSet GENFAST_KERNEL_SET{kKernels<float>, kKernels<double>};

}  // namespace genfast
