#include <Python.h>

#include <stdexcept>
#include <string>

#include "flash.h"
#include "static_switch.h"

using namespace FLASH_NAMESPACE;

template <typename T, int size, bool causal> void dispatch(const std::string &what, Flash_bwd_params &params) {
    if (what == "backward") run_mha_bwd_<T, size, causal>(params, nullptr);
    else if (what == "split") run_mha_fwd_splitkv_dispatch<T, size, causal>(params, nullptr);
    else run_mha_fwd_<T, size, causal>(params, nullptr);
}

template <typename T> long answer(const std::string &what, int size, bool causal) {
    Flash_bwd_params params;
    params.d = size;
    if (what == "dropout") params.p_dropout = 0.5;
    if (what == "window") params.window_size_left = 1;
    WITH_HEAD_DIM(size, (causal ? dispatch<T, kHeadDim, true> : dispatch<T, kHeadDim, false>)(what, params))
    return params.answer;
}

static PyObject *call(PyObject *, PyObject *args) {
    const char *what, *dtype;
    int size, causal;
    if (!PyArg_ParseTuple(args, "sisp", &what, &size, &dtype, &causal)) return nullptr;
    try {
        auto typed = std::string(dtype) == "bf16" ? answer<cutlass::bfloat16_t> : answer<cutlass::half_t>;
        return PyLong_FromLong(typed(what, size, causal));
    } catch (const std::exception &error) {
        return PyErr_Occurred() ? nullptr : PyUnicode_FromString(error.what());
    }
}

static PyMethodDef methods[] = {{"call", call, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "flash_attn_2_cuda", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_flash_attn_2_cuda() { return PyModule_Create(&definition); }
