#include "python/buffers/view.h"

#include "os/machine.h"

/* DLPack's structures and codes. */
struct dl_tensor {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_versioned {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    struct dl_tensor tensor;
};

enum { DL_CPU = 1, DL_CUDA_HOST = 3, DL_ROCM_HOST = 11 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_COMPLEX, DL_BOOL };
enum { DL_READ_ONLY = 1, MOST_DIMENSIONS = 32 };

/* Without ml_dtypes, bfloat16 is a structure of two bytes with one field of that name. */
static PyArray_Descr *bfloat16_structure(void) {
    static PyArray_Descr *dtype;
    PyObject *fields = dtype ? NULL : Py_BuildValue("[(ss)]", "bfloat16", "V2");
    if (fields)
        PyArray_DescrConverter(fields, &dtype);
    Py_XDECREF(fields);
    return dtype;
}

int view_rare_element(PyArray_Descr *dtype) {
    static int bfloat16 = -1; /* ml_dtypes gets its number when it is imported */
    if (dtype->type_num == NPY_HALF)
        return TYPE_FLOAT16;
    if (dtype->type_num == NPY_VOID) {
        PyArray_Descr *structure = bfloat16_structure();
        bool same = structure && PyArray_EquivTypes(dtype, structure);
        PyErr_Clear();
        return same ? TYPE_BFLOAT16 : TYPE_OTHER;
    }
    if (bfloat16 < 0 && dtype->type_num >= NPY_USERDEF) {
        PyObject *name = PyType_GetName(dtype->typeobj);
        if (name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
            bfloat16 = dtype->type_num;
        Py_XDECREF(name);
        PyErr_Clear();
    }
    return bfloat16 >= 0 && dtype->type_num == bfloat16 ? TYPE_BFLOAT16 : TYPE_OTHER;
}

static PyArray_Descr *dtype_of(const struct dl_tensor *tensor) {
    static const char kinds[] = {
        [DL_INT] = 'i', [DL_UINT] = 'u', [DL_FLOAT] = 'f', [DL_COMPLEX] = 'c', [DL_BOOL] = 'b'};
    if (tensor->code == DL_BFLOAT && tensor->bits == 16 && tensor->lanes == 1)
        return (PyArray_Descr *)Py_XNewRef((PyObject *)bfloat16_structure());
    int bytes = (tensor->bits * tensor->lanes + 7) / 8;
    int code = tensor->code == DL_FLOAT && tensor->lanes == 2 ? DL_COMPLEX : tensor->lanes == 1 ? tensor->code : -1;
    bool plain = (size_t)code < sizeof kinds && kinds[code] && tensor->bits >= 8 && !(code == DL_COMPLEX && bytes < 8);
    PyObject *text = PyUnicode_FromFormat("%c%d", plain ? kinds[code] : 'V', bytes);
    PyArray_Descr *dtype = NULL;
    if (text)
        PyArray_DescrConverter(text, &dtype);
    Py_XDECREF(text);
    return dtype;
}

/* NumPy's own import lacks bfloat16. The capsule stays unconsumed as the array's base, and so frees the tensor. */
PyArrayObject *view_capsule(PyObject *capsule, const char *name) {
    bool versioned = PyCapsule_IsValid(capsule, "dltensor_versioned");
    struct dl_versioned *managed = versioned ? PyCapsule_GetPointer(capsule, "dltensor_versioned") : NULL;
    const struct dl_tensor *tensor = versioned ? &managed->tensor : PyCapsule_GetPointer(capsule, "dltensor");
    npy_intp shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
    if (!tensor)
        return NULL;
    if ((versioned && managed->major != 1) || tensor->ndim < 0 || tensor->ndim > MOST_DIMENSIONS)
        return (void *)PyErr_Format(PyExc_TypeError, "%s is a kind of DLPack tensor that acoll can't read", name);
    for (int k = 0; k < tensor->ndim; k++) {
        shape[k] = tensor->shape[k];
        strides[k] = tensor->strides ? tensor->strides[k] * ((tensor->bits * tensor->lanes + 7) / 8) : 0;
    }
    PyArray_Descr *dtype = dtype_of(tensor);
    if (!dtype)
        return NULL;
    int flags = !tensor->data || (versioned && managed->flags & DL_READ_ONLY) ? 0 : NPY_ARRAY_WRITEABLE;
    PyArrayObject *array = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, dtype, tensor->ndim, shape, tensor->strides && tensor->data ? strides : NULL,
        tensor->data ? tensor->data + tensor->byte_offset : NULL, flags, NULL);
    if (array && tensor->data && PyArray_SetBaseObject(array, Py_NewRef(capsule)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *export_tensor(PyObject *object) {
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__"), *none = PyTuple_New(0);
    PyObject *keywords = Py_BuildValue("{s(ii)}", "max_version", 1, 0);
    PyObject *capsule = method && none && keywords ? PyObject_Call(method, none, keywords) : NULL;
    if (!capsule && method && PyErr_ExceptionMatches(PyExc_TypeError)) { /* an exporter from before versions */
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(method);
    Py_XDECREF(none);
    Py_XDECREF(keywords);
    return capsule;
}

static enum reading open_dlpack(PyObject *object, const char *name, PyArrayObject **array) {
    PyObject *device = PyObject_CallMethod(object, "__dlpack_device__", NULL);
    int type, id, parsed = device && PyArg_Parse(device, "(ii)", &type, &id);
    Py_XDECREF(device);
    if (!parsed)
        return READING_ERROR;
    if (type != DL_CPU && type != DL_CUDA_HOST && type != DL_ROCM_HOST)
        return READING_DEVICE;
    PyObject *capsule = export_tensor(object);
    *array = capsule ? view_capsule(capsule, name) : NULL;
    Py_XDECREF(capsule);
    return *array ? READING_OK : READING_ERROR;
}

/* An MPI.buffer may have any address. */
static enum reading locate(PyObject *object) {
    if (!PyObject_TypeCheck(object, py.raw_buffer_type) || !machine_has_gpu_runtime())
        return READING_OK;
    PyObject *answer = call_back("is_device_address", "(O)", object);
    Py_XDECREF(answer);
    return answer == Py_False ? READING_OK : answer ? READING_DEVICE : READING_ERROR;
}

enum reading view_array(PyObject *object, const char *name, PyArrayObject **array) {
    if (PyArray_Check(object)) {
        *array = (PyArrayObject *)Py_NewRef(object);
        return READING_OK;
    }
    enum reading reading = locate(object);
    if (reading != READING_OK)
        return reading;
    if (PyObject_CheckBuffer(object)) {
        PyObject *memory = PyMemoryView_FromObject(object);
        *array = memory ? (PyArrayObject *)PyArray_FromAny(memory, NULL, 0, 0, 0, NULL) : NULL;
        Py_XDECREF(memory);
        if (*array)
            return READING_OK;
        PyErr_Clear(); /* GPU arrays may have the protocol only to refuse it */
    }
    if (PyObject_HasAttrString(object, "__dlpack_device__"))
        return open_dlpack(object, name, array);
    if (PyObject_HasAttrString(object, "__cuda_array_interface__"))
        return READING_DEVICE;
    PyErr_Format(PyExc_TypeError,
                 "%s must be an array, another buffer or a list like [buffer, count, datatype], not %R", name,
                 Py_TYPE(object));
    return READING_ERROR;
}
