// What differs between the compilers that build the numeric headers.
#pragma once

#ifdef __CUDACC__
#define TREADLE_HOST_DEVICE __host__ __device__
#else
#define TREADLE_HOST_DEVICE
#endif
