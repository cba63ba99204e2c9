"""Every private torch API that the package uses, so that a torch release can break only this file."""

import contextlib
import contextvars
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.fx.traceback
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

_Function = TypeVar("_Function", bound=Callable[..., object])


def _find(path: str) -> Any:
    """`path` is "module:attribute"."""
    module, _, attributes = path.partition(":")
    try:
        return functools.reduce(getattr, attributes.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"fusednll needs {path.replace(':', '.')}, which torch {torch.__version__} does not have"
        ) from error


# The thread's state.
are_transforms_active = _find("torch:_C._are_functorch_transforms_active")
_transforms = _find("torch:_C._functorch.get_interpreter_stack")
_FUNCTIONALIZE = _find("torch:_C._functorch.TransformType.Functionalize")
is_jit_tracing = _find("torch:_C._is_tracing")
is_any_autocast_enabled = _find("torch:_C._is_any_autocast_enabled")
current_backward = _find("torch:_C._current_graph_task_id")  # -1 outside one.
top_saved_tensor_hooks = _find("torch:_C._autograd._top_saved_tensors_default_hooks")
_pop_saved_tensor_hooks = _find("torch:_C._autograd._pop_saved_tensors_default_hooks")
_push_saved_tensor_hooks = _find("torch:_C._autograd._push_saved_tensors_default_hooks")
_dispatch_modes = _find("torch:_C._len_torch_dispatch_stack")
_is_any_thread_in_a_mode = _find("torch.utils._python_dispatch:is_in_torch_dispatch_mode")
_is_key_included = _find("torch:_C._dispatch_tls_is_dispatch_key_included")
_set_key_excluded = _find("torch:_C._SetExcludeDispatchKeyGuard")
_is_stashed = _find("torch:_C._is_key_in_tls")
_stashed = _find("torch:_C._get_obj_in_tls")
_find("torch.autograd.forward_ad:_current_level")
_TREES = "tree_manager_containers"  # Where torch._inductor.cudagraph_trees stashes its state.
_find("torch.compiler:_is_exporting_flag")
_find("torch.autograd:Function._backward_cls.apply")
TO_SAVE = sys.intern(_find("torch:_C._FunctionBase.to_save").__name__)  # What `save_for_backward` sets.

# Tensors.
FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor")
FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor")
is_fake = _find("torch._subclasses.fake_tensor:is_fake")
dlpack_exchange = _find("torch:Tensor.__dlpack_c_exchange_api__")
is_zero_tensor = _find("torch:Tensor._is_zerotensor")
without_subclass_overrides = _find("torch:_C.DisableTorchFunctionSubclass")
any_requires_grad = _find("torch:_C._any_requires_grad")
is_legacy_batched = _find("torch:_C._functorch.is_legacy_batchedtensor")
_is_wrapped = _find("torch:_C._functorch.is_functorch_wrapped_tensor")
_unwrap = _find("torch:_C._functorch.get_unwrapped")
# What torch.compile's own code allocates with. They skip the dispatcher, and take under half the time.
empty_strided_cpu = _find("torch:_C._dynamo.guards._empty_strided_cpu")
_empty_strided_cuda = _find("torch:_C._dynamo.guards._empty_strided_cuda")  # On the current device.

# The rest.
NATIVE_LIBRARY = _find("torch:_C.__file__")  # It links against all of torch's others.
COMPILER_LISTS_ATTRIBUTES = torch.__version__ >= "2.14"  # Which `copy.copy` has to do.
disable_dynamo = _find("torch:_disable_dynamo")
standard_gamma = _find("torch:_standard_gamma")
InverseTransform = _find("torch.distributions.transforms:_InverseTransform")
legacy_reduction = _find("torch.nn._reduction:legacy_get_string")
register_pytree_node = _find("torch.utils._pytree:register_pytree_node")
_DispatchKey = _find("torch:_C.DispatchKey")
AFTER_AUTOGRAD = _find("torch:_C._after_autograd_keyset")
if torch.backends.cuda.is_built():
    current_cuda_device = _find("torch:_C._cuda_getDevice")
    current_cuda_stream = _find("torch:_C._cuda_getCurrentRawStream")
    stop_allocating_to_pool = _find("torch:_C._cuda_endAllocateToPool")
    has_cuda_context = _find("torch:_C._cuda_hasPrimaryContext")

# An operator that expands here is met before torch.func starts on it, and so may use autograd Functions.
BEFORE_TRANSFORMS = _DispatchKey.FuncTorchDynamicLayerFrontMode.name
_PRE_DISPATCH = _DispatchKey.PreDispatch
_TRANSFORM_KEYS = (
    _DispatchKey.FuncTorchDynamicLayerFrontMode,
    _DispatchKey.FuncTorchGradWrapper,
    _DispatchKey.AutogradFunctionality,
    _DispatchKey.ADInplaceOrView,
    _DispatchKey.FuncTorchDynamicLayerBackMode,
)


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Under torch.func or forward-mode AD, where an operator's tangent would silently be 0."""
    return are_transforms_active() or forward_ad._current_level >= 0


def is_functionalized() -> bool:
    """Under `torch.func.functionalize`, which takes no autograd Function."""
    return any(each.key() == _FUNCTIONALIZE for each in _transforms() or ())


def is_watched() -> bool:
    """Transformed, or under make_fx, jit.trace or a dispatch mode, which would see only `torch.empty`."""
    if are_transforms_active() or forward_ad._current_level >= 0 or _dispatch_modes() or is_jit_tracing():
        return True
    # Export's modes have a stack of their own. The first test is quick, but any thread can make it true.
    return _is_any_thread_in_a_mode() and _is_key_included(_PRE_DISPATCH)


def is_exporting() -> bool:
    """torch.compile 2.11 always takes the public function for true."""
    return torch.compiler._is_exporting_flag


def saved_tensors_are_hooked() -> bool:
    """Under checkpointing or offloading."""
    return top_saved_tensor_hooks(True) is not None


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        while hooks := top_saved_tensor_hooks(True):
            _pop_saved_tensor_hooks()
            restore.callback(_push_saved_tensor_hooks, *hooks)
        yield


@contextlib.contextmanager
def dispatching_from_the_top() -> Iterator[None]:
    """A dispatch mode calls a kernel with autograd and torch.func off. This turns them back on."""
    with contextlib.ExitStack() as stack:
        for key in _TRANSFORM_KEYS:
            stack.enter_context(_set_key_excluded(key, False))
        yield


def may_recompute_what_is_traced() -> bool:
    """Whether the graph that is being traced is to save memory at the cost of time."""
    is_checkpointed = saved_tensors_are_hooked() or "recompute" in torch.fx.traceback.get_current_meta()
    return is_checkpointed or _find("torch._functorch.config:activation_memory_budget") < 1


def node_of(x: Tensor) -> torch.fx.Node | None:
    """Where the graph that AOTAutograd is recording gets the tensor. None if it is recording none."""
    proxies = importlib.import_module("torch.fx.experimental.proxy_tensor")
    if not isinstance(x, FunctionalTensor) or (mode := proxies.get_proxy_mode()) is None:
        return None
    slot = proxies.get_proxy_slot(x.from_functional(), mode.tracer, None)
    return slot and slot.proxy.node


def has_cuda_graph_trees() -> bool:
    """Whether torch.compile manages CUDA graphs in this thread, as in its mode "reduce-overhead"."""
    return _is_stashed(_TREES) and any(each.tree_manager is not None for each in _stashed(_TREES).values())


def have_inductor_call(operator: Any, kernel: Callable[..., Any]) -> None:
    """Has Inductor's code call a module's function in the operator's place. This imports Inductor."""
    module = "torch._inductor.codegen.custom_extern_kernel_codegen"
    generator = _find(f"{module}:CustomCodegen")(python=functools.partial(_write_call, kernel))
    _find(f"{module}:CUSTOM_EXTERN_KERNEL_CODEGEN")[f"torch.ops.{operator}"] = generator


def _write_call(kernel: Callable[..., Any], node: Any, write_line: object) -> None:
    code = _find("torch._inductor.virtualized:V").graph.wrapper_code
    node.python_kernel_name = f"fusednll_{kernel.__name__}"
    code.add_import_once(f"from {kernel.__module__} import {kernel.__name__} as {node.python_kernel_name}")
    code.generate_fallback_kernel(node)
    # A result's strides follow an input's. Inductor takes 2 µs to check each, so it does only where in doubt.
    if all(_has_one_order(x) for x in node.inputs):
        for result in (node, *node.outputs):
            result.codegen_size_asserts = result.codegen_alignment_asserts = lambda wrapper: None


def _has_one_order(buffer: Any) -> bool:
    """Whether its strides leave no choice of which dimension is the outer one."""
    strides = [
        stride for size, stride in zip(buffer.get_size(), buffer.get_stride(), strict=True) if size != 1
    ]
    return len({0, *strides}) == 1 + len(strides)


def allow_in_graph(function: Callable[..., Any], revision: str) -> None:
    """As torch.compiler's, but graphs that call it are still cached on disk, and the keys hold `revision`.

    Torch's own would also make an error of any failure of the backend that Dynamo otherwise works around.
    """
    rules = _find("torch._dynamo.trace_rules:get_torch_obj_rule_map")()
    rules[function] = _find("torch._dynamo.variables:TorchInGraphFunctionVariable")
    config, name = _find("torch._inductor:config"), f"{function.__module__}.{function.__name__}"
    # A new dict, since the keys would miss a change in place.
    config.unsafe_marked_cacheable_functions = {**config.unsafe_marked_cacheable_functions, name: revision}


def _traced_graph() -> Any:
    return _find("torch._dynamo.symbolic_convert:InstructionTranslator").current_tx().output


def when_tracing_ends(finish: Callable[[object], None]) -> None:
    """Has Dynamo call it once, with the graph that it is tracing now, before it builds the guards."""
    if finish not in (finalizers := _traced_graph().register_finalizer_fns):
        finalizers.append(finish)


def drop_guards(is_needless: Callable[[str, dict[str, Any], str], bool]) -> None:
    """Asks with the expression that a guard reads, its scopes, and the file that first read it."""
    graph = _traced_graph()
    scopes = {"G": graph.global_scope, "L": graph.local_scope}
    for guard in list(graph.guards):
        if is_needless(guard.name, scopes, guard.user_stack[-1].filename if guard.user_stack else ""):
            graph.guards.inner.remove(guard)


def guard_classes(needs_guard: Callable[[type], bool]) -> None:
    """Has Dynamo check the identity of each such class that it has met so far, by every way that it did."""
    graph, guards = _traced_graph(), importlib.import_module("torch._dynamo.guards")
    scopes, helpers = {"G": graph.global_scope, "L": graph.local_scope}, guards._get_closure_vars()
    # The cache lacks the second way to a class, on a torch that takes the two for one.
    others = [source for tracer in graph.tracers for source in getattr(tracer, "traced_sources", ())]
    seen = vars(graph).setdefault("fusednll_seen_sources", set())
    seen.update(x.originating_source for x in graph.guards if x.create_fn is guards.GuardBuilder.CLASS_MATCH)
    for source in [*graph.variable_tracker_cache, *others]:
        if source in seen:
            continue
        seen.add(source)
        try:
            value = eval(source.name, scopes, helpers)
        except Exception:  # Some are the compiler's own temporaries.
            continue
        if issubclass(type(value), type) and needs_guard(value):
            guards.install_guard(source.make_guard(guards.GuardBuilder.CLASS_MATCH))


def context_of_backward() -> contextvars.Context:
    """That of the thread that started this backward pass. Empty on torch 2.11, which does not pass it on."""
    return _stashed("context") if _is_stashed("context") else contextvars.Context()


def unwrapped(x: Tensor) -> Tensor:
    """The tensor inside torch.func's wrappers."""
    while _is_wrapped(x):
        x = _unwrap(x)
    return x


def requires_grad_at_any_level(x: Tensor) -> bool:
    """vmap's wrapper never says so, though the tensor inside may."""
    while not x.requires_grad and _is_wrapped(x):
        x = _unwrap(x)
    return x.requires_grad


@functools.cache  # A device makes its type's name anew each time.
def _cuda_index(device: torch.device) -> int | None:
    return device.index if device.type == "cuda" else None


def empty_strided(
    sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    if (index := _cuda_index(device)) is not None and index == current_cuda_device():
        return _empty_strided_cuda(sizes, strides, dtype)
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)


def bare_apply(function: type[torch.autograd.Function]) -> Any:
    """`function.apply` without its Python wrapper, which only prepares for torch.func."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def set_node_method(function: type[torch.autograd.Function], backward: Any) -> None:
    """Has autograd call `backward` itself, without the three Python frames that would look for it."""
    function._backward_cls.apply = backward  # type: ignore[attr-defined]


class PlainDispatchMode(_find("torch.utils._python_dispatch:TorchDispatchMode")):  # type: ignore[misc]
    """For a thread that torch.compile never sees. Keeping the compiler out would import it, in seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Reevaluated(types.ModuleType):
    """torch.compile runs a subclass's properties as it traces, and again before each use of the graph.

    That is how it guards on the attributes of a module.
    """


def assume_constant_result(function: _Function) -> _Function:
    """As torch.compiler's, which would import the compiler and Triton with it, in seconds."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def set_flag(owner: object, name: str) -> None:
    """Also inside a compiled checkpoint, which refuses side effects that a repeat would spoil."""
    if is_dynamo_compiling():
        from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer as unchecked

        unchecked(lambda: setattr(owner, name, True))
    else:
        setattr(owner, name, True)
