# Layer tuning (lt), modulation (mod), the B-Prompt with the VL-Prompt (prompts), and the two losses.
extends: parts/cub.yaml
published: few-shot $parts
settings: {alpha: 0, beta: 0}
sweep:
  parts:
    finetune: {finetune: true, vl_prompt: false, prompt_blocks: 0}
    mod: {tuned_blocks: 0, vl_prompt: false, b_prompt: false}
    prompts: {tuned_blocks: 0, modulation: none}
    mod-prompts: {tuned_blocks: 0}
    lt: {vl_prompt: false, prompt_blocks: 0}
    lt-mod: {vl_prompt: false, b_prompt: false}
    lt-prompts: {modulation: none}
    pkt: {}
    pkt-generic: {modulation: generic}
    pkt-specific: {modulation: specific}
    pkt-ed: {alpha: 0.1}
    pkt-kd: {beta: 0.1, gamma: 0}
    pkt-skd: {beta: 0.1}
    privilege: {alpha: 0.1, beta: 0.1}
    shuffled-names: {alpha: 0.1, beta: 0.1, name_form: shuffled}  # A control that the paper lacks.
