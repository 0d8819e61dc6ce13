// Copies between an array with strides and its elements in index order.

struct Strided {
    char *array, *packed;
    uint64 units;
    int32 unit, unpacks; // a unit has up to 16 bytes
    struct {
        int64 length, stride;
    } axis[AXES]; // innermost first
};

extern "C" __global__ void __launch_bounds__(THREADS) strided(const Strided call) {
    for (uint64 unit = thread_number(); unit < call.units; unit += (uint64)THREADS * gridDim.x) {
        char *spread = call.array, *packed = call.packed + unit * call.unit;
        int64 rest = unit;
        for (int k = 0; rest; k++) {
            spread += rest % call.axis[k].length * call.axis[k].stride;
            rest /= call.axis[k].length;
        }
        store(call.unpacks ? spread : packed, load(call.unpacks ? packed : spread, call.unit), call.unit);
    }
}
