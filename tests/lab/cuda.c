/* Stands in for CUDA's driver. It has the GPUs that CUDA_VISIBLE_DEVICES numbers, or with
   -DIGNORES_IT both of the machine's. */
#include <stdlib.h>
#include <string.h>

static unsigned filled;

static const char *visible(void) {
#ifdef IGNORES_IT
    return "0,1";
#else
    return getenv("CUDA_VISIBLE_DEVICES");
#endif
}

int cuInit(unsigned flags) { return *visible() ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = (strlen(visible()) + 1) / 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = visible()[2 * ordinal] - '0'; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0, 16); uuid[15] = device; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(unsigned long long *memory, size_t size) { return 0; }
int cuMemsetD32_v2(unsigned long long memory, unsigned word, size_t count) { filled = word; return 0; }
int cuMemcpyDtoH_v2(unsigned *word, unsigned long long memory, size_t size) { *word = filled; return 0; }
