"""Prints what `stillhouse plan` predicts for each recipe at a published size, as a table."""

import logging

from stillhouse.config.compose import compose
from stillhouse.planning.advice import count, laid_out
from stillhouse.planning.forecast import GB, Forecast

RECIPES = [
    *(
        f"solver={solver} model=wan/{size}"
        for size in ("1.3b", "14b")
        for solver in ("flow", "dmd", "ode_init", "self_forcing")
    ),
    *(f"solver={solver} model=wan/1.3b" for solver in ("meanflow", "scm", "rcm")),
    "recipe=teacher_forcing_wan",
    *("recipe=dmd_wan_14b_teacher", "recipe=self_forcing_wan_14b_teacher"),
    *("recipe=dmd_wan_14b", "recipe=dmd_wan_lora"),
    *("recipe=dmd_wan_gan", "recipe=self_forcing_wan_gan", "solver=ladd model=wan/1.3b"),
    *("recipe=dmd_wan_f_distill", "recipe=dmd_wan_decoupled"),
    *("recipe=flow_wan_14b_720p", "recipe=dmd_wan_14b_720p"),
    *(
        f"solver={solver} model={model}"
        for model in ("wan21_i2v/14b", "wan22_ti2v/5b", "wan22_t2v/a14b", "wan22_i2v/a14b")
        for solver in ("flow", "dmd")
    ),
    *(
        f"recipe={solver}_{family}"
        for family in ("qwen_image", "flux", "sd3", "sdxl", "sana", "z_image")
        for solver in ("flow", "dmd")
    ),
    *("solver=musicgen model=lm/small", "solver=audiogen model=lm/medium"),
    *(
        f"solver=musicgen model=lm/{size} fsdp.use=true optim.optimizer=adamw optim.lr=1e-4"
        for size in ("medium", "large")
    ),
    *(
        f"solver={solver} continue_from=//pretrained/facebook/musicgen-small"
        for solver in ("musicgen", "audiogen")
    ),
    "recipe=tts_qwen3",
    "solver=compression model=seanet/24khz",
    "solver=compression continue_from=//pretrained/facebook/encodec_32khz",
    "solver=diffusion model=unet/base",
]


def main():
    logging.disable(logging.WARNING)
    print(
        "| Overrides | Parameters | FLOPs per update | GB on 8 | GB on 64 |\n|---|---|---|---|---|"
    )
    for overrides in RECIPES:
        argv = overrides.split()
        few, many = (Forecast(compose([*argv, *laid_out(argv, n)]), n) for n in (8, 64))
        roles = ", ".join(f"{name} {count(role.parameters)}" for name, role in few.roles.items())
        peaks = (f"{plan.memory.peak / GB:.1f}" for plan in (few, many))
        cells = " | ".join([f"`{overrides}`", roles, f"{few.flops:.1e}", *peaks])
        print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
