"""The texture family's objects. Literals only: Starlark loads this file and Python reads it with `ast`."""

# Each entry of passes.ptx, and whether its workgroups may span a workgroup processor or stay on one compute unit.
TEXTURE_KERNELS = {
    "texture_input_hdr_inverted_display": "cu",
    "texture_input_hdr_inverted_render": "cu",
    "texture_input_hdr_standard_display": "cu",
    "texture_input_hdr_standard_render": "cu",
    "texture_input_ldr_inverted_display": "cu",
    "texture_input_ldr_inverted_render": "cu",
    "texture_input_ldr_standard_display": "cu",
    "texture_input_ldr_standard_render": "cu",
    "texture_output_hdr_inverted_display": "wgp",
    "texture_output_hdr_inverted_render": "wgp",
    "texture_output_hdr_standard_display": "wgp",
    "texture_output_hdr_standard_render": "wgp",
}

# What every one of them promises, beside its mode.
TEXTURE_CONTRACT = {
    "forbidden": ["v_wmma*", "v_dot*", "v_fma_mixlo_f16", "v_fma_mixhi_f16"],
    "no_scratch": True,
    "wave_size": 32,
}
