#include "python/arrays/array.h"

#include "python/arrays/owners.h"
#include "python/arrays/packed_copies.h"
#include "python/arrays/streams.h"

static const char BUFFER_CAPSULE[] = "tcgemm.buffer";

static PyTypeObject *array_type;

// A call asks this a dozen times, so the two usual types skip the walk through their bases.
bool is_device_array(PyObject *object) {
    if (Py_IS_TYPE(object, (PyTypeObject *)hooks.DeviceArray)) return true;
    return !PyArray_CheckExact(object) && PyObject_TypeCheck(object, array_type);
}

PyObject *array_lender(PyObject *array) {
    if (!array || !is_device_array(array) || !((Array *)array)->buffer) return NULL;
    return PyCapsule_GetContext(((Array *)array)->owner);
}

static void destroy_buffer(PyObject *capsule) {
    Buffer *buffer = PyCapsule_GetPointer(capsule, BUFFER_CAPSULE);
    packed_copies_drop(buffer);
    Py_XDECREF((PyObject *)buffer_destroy(buffer));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
    owners_release_idle();
}

static Status make_array(const View *view, PyObject *owner, Buffer *buffer, bool read_only,
                         PyObject **made) {
    Array *array = (Array *)PyType_GenericAlloc((PyTypeObject *)hooks.DeviceArray, 0);
    TRY(raised_unless(array));
    array->owner = Py_NewRef(owner);
    array->buffer = buffer;
    array->read_only = read_only;
    view_copy(&array->view, view);
    *made = (PyObject *)array;
    return STATUS_OK;
}

static Status adopt_buffer(const View *view, Buffer *buffer, bool read_only, PyObject **array) {
    PyObject *owner = PyCapsule_New(buffer, BUFFER_CAPSULE, destroy_buffer);
    if (!owner) {
        Py_XDECREF((PyObject *)buffer_destroy(buffer));
        return STATUS_RAISED;
    }
    const Status status = make_array(view, owner, buffer, read_only, array);
    Py_DECREF(owner);
    return status;
}

Status array_allocate(View *view, int64_t bytes, void *stream, PyObject **array) {
    TRY(view_admit_new(view, "the array"));
    Status status = STATUS_OK;
    if (view->device == HOST) {
        npy_intp length = bytes;
        PyObject *owner = PyArray_SimpleNew(1, &length, NPY_UINT8);
        TRY(raised_unless(owner));
        view->data = PyArray_DATA((PyArrayObject *)owner);
        status = make_array(view, owner, NULL, false, array);
        Py_DECREF(owner);
        return status;
    }
    Buffer *buffer = NULL;
    do {
        WITHOUT_GIL(status = buffer_allocate(view->device, stream, bytes, &buffer, &view->data));
    } while (status == STATUS_OUT_OF_MEMORY && packed_copies_drop_all());
    TRY(status);
    return adopt_buffer(view, buffer, false, array);
}

Status admit_foreign(View *view, bool has_strides) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] >= 0) continue;
        return fail(STATUS_VALUE_ERROR, "the shape, %s, has a negative length",
                    view_shape_text(view).text);
    }
    if (!has_strides) view_lay_out(view);
    TRY(view_admit(view, "the array"));
    if (view_size(view) == 0) return STATUS_OK;
    if (!view->data) return fail(STATUS_VALUE_ERROR, "the array has elements, but no address");
    const uintptr_t lowest = view_lowest_address(view);
    if (lowest <= (uintptr_t)view->data && lowest + view_span(view) > lowest) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "the array reaches outside the address space from %p",
                (void *)view->data);
}

// CUDA does not say where an allocation ends, so an array that runs on into another one passes.
static Status check_ends(const View *view) {
    const char *first = view->data - ((uintptr_t)view->data - view_lowest_address(view));
    const char *const ends[] = {first, first + view_span(view) - 1};
    for (int i = 0; i < 2; i++) {
        int device = view->device;
        if (ends[i] != view->data) TRY(runtime.device_of_address(ends[i], &device));
        if (device != HOST) continue;
        return fail(STATUS_VALUE_ERROR,
                    "the array's shape, %s, and strides reach beyond its device memory, to %p",
                    view_shape_text(view).text, (const void *)ends[i]);
    }
    return STATUS_OK;
}

static Status check_readable(const View *view) {
    int count = 0;
    TRY(gpu_count(&count));
    if (view->device >= count) return gpu_check(view->device);
    uintptr_t low_bits = (uintptr_t)view->data;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] > 1) low_bits |= view->strides[axis];
    }
    if (low_bits % type_size(view->type) == 0 || view_size(view) == 0) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "a device array's address and strides must be multiples "
                                    "of its element size; copy it first");
}

static Status locate(View *view) {
    TRY(check_readable(view));
    if (view_size(view) == 0) return STATUS_OK;
    TRY(runtime.device_of_address(view->data, &view->device));
    if (view->device != HOST) return check_ends(view);
    return fail(STATUS_VALUE_ERROR, "the array claims to be on a GPU, but %p is not device memory",
                (void *)view->data);
}

static Status take_loan(const View *view, const Loan *loan, bool read_only, PyObject *lender,
                        PyObject **array) {
    Buffer *buffer = NULL;
    TRY(buffer_borrow(view->device, loan, &buffer));
    Py_INCREF((PyObject *)loan->owner);
    TRY(adopt_buffer(view, buffer, read_only, array));
    PyCapsule_SetContext(((Array *)*array)->owner, Py_NewRef(lender));
    return STATUS_OK;
}

Status array_borrow(View *view, PyObject *owner, bool read_only, PyObject *lender, PyObject *stream,
                    PyObject **array) {
    TRY(locate(view));
    const Loan loan = {owner, view_span(view), stream == Py_None,
                       .stream = stream == Py_None ? NULL : PyLong_AsVoidPtr(stream)};
    TRY(raised_unless(!PyErr_Occurred()));
    return take_loan(view, &loan, read_only, lender, array);
}

Status array_borrow_for_call(const View *view, PyObject *lender, PyObject **array) {
    TRY(check_readable(view));
    const Loan loan = {lender, view_span(view), .is_stream_ordered = true, .is_for_one_call = true};
    return take_loan(view, &loan, false, lender, array);
}

static Status parse_integers(PyObject *value, const char *name, int64_t *integers, int *count) {
    *count = PyArray_IntpFromSequence(value, integers, MAX_RANK);
    if (*count < 0 && PyErr_ExceptionMatches(PyExc_TypeError)) {
        return fail_on_value(STATUS_TYPE_ERROR, name, value, "a sequence of integers");
    }
    if (*count < 0 && PyErr_ExceptionMatches(PyExc_ValueError)) {
        return fail_on_value(STATUS_VALUE_ERROR, name, value, "integers that fit in 64 bits");
    }
    TRY(raised_unless(*count >= 0));
    if (*count <= MAX_RANK) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "an array has at most %d axes, not %d", MAX_RANK, *count);
}

Status parse_geometry(View *view, PyObject *shape, PyObject *strides) {
    TRY(parse_integers(shape, "shape", view->shape, &view->rank));
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] >= 0) continue;
        return fail_on_value(STATUS_VALUE_ERROR, "shape", shape, "free of negative lengths");
    }
    int rank = view->rank;
    if (strides) TRY(parse_integers(strides, "strides", view->strides, &rank));
    if (rank == view->rank) return STATUS_OK;
    return fail_on_value(STATUS_VALUE_ERROR, "strides", strides, "as long as the shape");
}

static int parse_address(PyObject *value, void *address) {
    *(void **)address = PyLong_AsVoidPtr(value);
    return !PyErr_Occurred();
}

// borrow(address, shape, strides or None, dtype, read_only, owner, stream)
PyObject *py_borrow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    View view = {0};
    PyObject *shape = NULL, *strides = NULL, *dtype = NULL, *owner = NULL, *stream = NULL,
             *array = NULL;
    int read_only = 0;
    if (!PyArg_ParseTuple(arguments, "O&OOOpOO", parse_address, &view.data, &shape, &strides,
                          &dtype, &read_only, &owner, &stream)) {
        return NULL;
    }
    Status status = parse_type(dtype, "its type", &view.type);
    if (status == STATUS_OK) {
        status = parse_geometry(&view, shape, strides == Py_None ? NULL : strides);
    }
    if (status == STATUS_OK) status = admit_foreign(&view, strides != Py_None);
    if (status == STATUS_OK) status = array_borrow(&view, owner, read_only, owner, stream, &array);
    return status == STATUS_OK ? array : raise_status("__cuda_array_interface__", status);
}

// _view(offset, shape, strides): the caller keeps it inside the array.
static PyObject *make_view(PyObject *self, PyObject *arguments) {
    const Array *array = (Array *)self;
    long long offset = 0;
    PyObject *shape = NULL, *strides = NULL, *made = NULL;
    if (!PyArg_ParseTuple(arguments, "LOO", &offset, &shape, &strides)) return NULL;
    View view = array->view;
    view.data += offset;
    Status status = parse_geometry(&view, shape, strides);
    if (status == STATUS_OK) status = view_admit(&view, "the view");
    if (status == STATUS_OK) {
        status = make_array(&view, array->owner, array->buffer, array->read_only, &made);
    }
    return status == STATUS_OK ? made : raise_status("DeviceArray", status);
}

Status arrays_follow_streams(Options *options, PyObject *const arrays[], int count) {
    for (int i = 0; i < count; i++) {
        const Buffer *buffer = buffer_of(arrays[i]);
        if (buffer)
            TRY(streams_add_peers(options, buffer, ((Array *)arrays[i])->view.device,
                                  array_lender(arrays[i])));
    }
    streams_settle(options);
    return STATUS_OK;
}

// _share(stream or None): returns the address, for another library to use on that stream.
static PyObject *share(PyObject *self, PyObject *stream) {
    const Array *array = (Array *)self;
    Options consumer = {.names_stream = true};
    if (stream != Py_None && !parse_address(stream, (void *)&consumer.stream)) return NULL;
    packed_copies_drop(array->buffer);
    Status status = stream == Py_None ? STATUS_OK : arrays_follow_streams(&consumer, &self, 1);
    if (status == STATUS_OK && array->buffer)
        status = buffer_export(array->buffer, stream != Py_None ? &consumer : NULL);
    return status == STATUS_OK ? PyLong_FromVoidPtr(array->view.data)
                               : raise_status("DeviceArray", status);
}

static const View *view_of(PyObject *self) { return &((Array *)self)->view; }

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return tuple_of_integers(view_of(self)->shape, view_of(self)->rank);
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
    return tuple_of_integers(view_of(self)->strides, view_of(self)->rank);
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return (PyObject *)dtype_of_type(view_of(self)->type);
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return device_as_object(view_of(self)->device);
}

static PyObject *get_read_only(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Array *)self)->read_only);
}

static void deallocate(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(((Array *)self)->owner);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

Status array_init(PyObject *module) {
    static PyGetSetDef properties[] = {
        {"shape", get_shape, NULL, "The length of each axis.", NULL},
        {"strides", get_strides, NULL, "The bytes between neighbours along each axis.", NULL},
        {"dtype", get_dtype, NULL, "The elements' NumPy type.", NULL},
        {"device", get_device, NULL, "The GPU's index, or 'cpu'.", NULL},
        {"_read_only", get_read_only, NULL, NULL, NULL},
        {0},
    };
    static PyMethodDef methods[] = {
        {"_view", make_view, METH_VARARGS, NULL},
        {"_share", share, METH_O, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, (void *)deallocate},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {0},
    };
    static PyType_Spec spec = {
        .name = "tcgemm._core.Array",
        .basicsize = sizeof(Array),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    array_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return raised_unless(array_type && PyModule_AddType(module, array_type) == 0);
}
