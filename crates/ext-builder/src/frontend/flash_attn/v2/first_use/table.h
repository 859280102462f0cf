// It follows the definitions of gpurig_present, gpurig_loader and gpurig_wheel.

static PyObject *gpurig_ask_loader(const char *name, bool is_present) {
    static PyObject *find;
    if (!find) {
        PyObject *globals = Py_BuildValue("{ss}", "__name__", "gpurig_loader");
        PyObject *code = globals ? Py_CompileString(gpurig_loader, "<gpurig's loader>", Py_file_input) : nullptr;
        if (!code || PyDict_SetItemString(globals, "__builtins__", PyEval_GetBuiltins()) < 0) return nullptr;
        if (!PyEval_EvalCode(code, globals, globals)) return nullptr;
        find = PyDict_GetItemString(globals, "find");
    }
    return PyObject_CallFunction(find, "ssO", gpurig_wheel, name, is_present ? Py_True : Py_False);
}

__attribute__((visibility("hidden"))) void *gpurig_find_kernel(const char *pass, int size, bool bf16, bool causal, unsigned features) {
    std::string name = pass + (".hdim" + std::to_string(size)) + (bf16 ? ".bf16" : ".fp16") + (causal ? ".causal" : "");
    void *entry = nullptr;
    for (const gpurig_row *row = gpurig_present; row->file; ++row) {
        if (name == row->file && (features & ~row->features) == 0) entry = row->entry;
    }
    const char *words[] = {".dropout", ".alibi", ".softcap", ".local", ".uneven-k"};
    for (int bit = 0; bit < 5; ++bit) name += features >> bit & 1 ? words[bit] : "";

    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *address = gpurig_ask_loader(name.c_str(), entry != nullptr);
    entry = !address ? nullptr : entry ? entry : PyLong_AsVoidPtr(address);
    Py_XDECREF(address);
    PyGILState_Release(gil);
    return entry;
}
