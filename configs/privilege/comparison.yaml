# The main table, and class means on the frozen ViT, which it lacks. Its L2P and DualPrompt select no prompts.
extends: parts/three.yaml
published: few-shot $row
sweep:
  row:
    means: {method: means}
    finetune: {method: privilege, finetune: true, block_rate_share: 1, vl_prompt: false, prompt_blocks: 0, alpha: 0, beta: 0}
    l2p: {method: l2p, pool_size: 1, selected: 1, pull: 0}
    dualprompt: {method: dualprompt, one_expert: true, pull: 0}
    privilege: {method: privilege, preset: authors}
