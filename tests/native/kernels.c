/* The reduction kernels as a filter, so that NumPy can judge them where it doesn't run. Each request on stdin is four
 * uint32 (element, op, sources, count) and then the sources; the answer on stdout is their fold. */
#include "check.h"
#include "base/reduce.h"

int main(void) {
    enum { MOST_SOURCES = 8 };
    uint32_t head[4];
    reduce_start();
    while (fread(head, sizeof head, 1, stdin)) {
        int element = (int)head[0], op = (int)head[1], count = (int)head[2];
        size_t bytes = (size_t)head[3] * element_bytes[element];
        CHECK(count <= MOST_SOURCES && reduce_supports(element, op), "element %d, op %d", element, op);
        char *memory = malloc(bytes * head[2] + 1), *unaligned = memory + 1;
        const char *sources[MOST_SOURCES];
        CHECK(memory && fread(unaligned, bytes, head[2], stdin) == head[2], "the sources");
        for (int k = 0; k < count; k++)
            sources[k] = unaligned + (size_t)k * bytes;
        reduce_fold(unaligned, sources, count, head[3], element, op);
        fwrite(unaligned, bytes, 1, stdout);
        free(memory);
    }
}
