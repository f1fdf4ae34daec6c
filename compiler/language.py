"""The tile language in which kernels are written. docs/writing-kernels.md is its manual."""

from .control import Variable, loop, repeat_while, when
from .convert import narrow_quickly
from .dtypes import DType, bf16, boolean, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16, f32, i32, i64, u8, u16, u32, u64
from .errors import KernelError
from .functions import LOG2_E, clamp, exp, exp2, fma, log, log2, maximum, minimum, reciprocal, rsqrt, sqrt, tanh
from .kernel import Kernel, Traced, kernel, require, target
from .lanes import column_index, fold_rows, reduce_rows, row_index, row_max, row_sum, thread_index, wave_any, wave_index, wave_row, workgroup_index
from .layout import SCALAR, Axis, Layout, copy_layout
from .matrix import left_layout, mma, result_layout, shared_right
from .memory import Pointer, Rows
from .pipeline import Source, Stream, prefetched
from .records import F32, I32, I64, U32, Record
from .shared import Shared, barrier, lds_scope, shared, wait_for_copies, wave_barrier
from .tiles import Operand, Tile, full, in_parts, where

__all__ = ['Variable', 'loop', 'repeat_while', 'when', 'narrow_quickly', 'DType', 'bf16', 'boolean', 'e4m3', 'e4m3fnuz', 'e5m2', 'e5m2fnuz', 'f16', 'f32', 'i32', 'i64', 'u8', 'u16', 'u32', 'u64', 'KernelError', 'LOG2_E', 'clamp', 'exp', 'exp2', 'fma', 'log', 'log2', 'maximum', 'minimum', 'reciprocal', 'rsqrt', 'sqrt', 'tanh', 'Kernel', 'Traced', 'kernel', 'require', 'target', 'column_index', 'fold_rows', 'reduce_rows', 'row_index', 'row_max', 'row_sum', 'thread_index', 'wave_any', 'wave_index', 'wave_row', 'workgroup_index', 'Axis', 'Layout', 'copy_layout', 'left_layout', 'mma', 'result_layout', 'shared_right', 'Pointer', 'Rows', 'Source', 'Stream', 'prefetched', 'F32', 'I32', 'I64', 'U32', 'Record', 'Shared', 'barrier', 'lds_scope', 'shared', 'wait_for_copies', 'wave_barrier', 'Operand', 'Tile', 'full', 'in_parts', 'SCALAR', 'where']
