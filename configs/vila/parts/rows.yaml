# The compared methods that jaxcil has. The paper does not give their settings, so each runs with its own defaults.
extends: inputs.yaml
sweep:
  row:
    l2p: {method: l2p}
    dualprompt: {method: dualprompt}
    coda-prompt: {method: coda-prompt}
    aper: {method: aper}
    ranpac: {method: ranpac}
    loranpac: {method: loranpac}
    vila:
      method: vila
      preset: authors
      encoders: [timm/vit_base_patch16_224.augreg_in21k_ft_in1k, timm/vit_base_patch16_clip_224.laion400m_e32]
