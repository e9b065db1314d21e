#include "python/inspect/cost_model.h"

#include "select/algorithm.h"
#include "select/fitted.h"
#include "select/search.h"

PyObject *py_fitted(PyObject *Py_UNUSED(module), PyObject *changes) {
    PyObject *all = PyDict_New();
    for (const Fitted *each = fitted_constants; all && each; each = each->next) {
        PyObject *key = Py_BuildValue("ss", each->file, each->name);
        PyObject *given = key ? PyDict_GetItemWithError(changes, key) : NULL;
        if (given) PyArg_Parse(given, "d", each->value);
        PyObject *value = PyErr_Occurred() ? NULL : PyFloat_FromDouble(*each->value);
        if (!value || PyDict_SetItem(all, key, value) < 0) Py_CLEAR(all);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return all;
}

PyObject *py_predict(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *bytes = NULL;
    const char *name = NULL;
    Partition partition;
    Cluster *cluster = &partition.cluster;
    float rate = 0;
    if (!PyArg_ParseTuple(arguments, "S(s(iii)l)f", &bytes, &name, &cluster->m, &cluster->n,
                          &cluster->k, &partition.slices, &rate))
        return NULL;
    Options named;
    if (PyBytes_Size(bytes) != sizeof(Workload) || !options_set_backend(&named, name) ||
        !named.kernel)
        return PyErr_Format(PyExc_ValueError, "that timing of %s is not of this build", name);
    Workload work;
    memcpy(&work, PyBytes_AsString(bytes), sizeof work);
    Kernel kernel = *named.kernel;
    if (rate > 0) kernel.rate = rate;
    const Choice choice = search_partition(&work, &kernel, *cluster, partition.slices);
    return PyFloat_FromDouble(kernel.algorithm->cost(&choice, &work));
}
