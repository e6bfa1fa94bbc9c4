# Every method on one small encoder, at a size that two CPU cores finish within an hour.
benchmark: cifar100
tasks: 10
train_per_class: 20
test_per_class: 5
settings: {encoders: facebook/dinov2-small, image_size: 112, smooth_positions: true, resize: squash}
sweep:
  row:
    means: {method: means}
    acil: {method: acil}
    aper: {method: aper, epochs: 10}
    ranpac: {method: ranpac, epochs: 10}
    loranpac: {method: loranpac, epochs: 10}
    analytic: {method: analytic, encoders: [facebook/dinov2-small, google/siglip-base-patch16-224]}
    vila:
      method: vila
      epochs: 10
      encoders: [facebook/dinov2-small, google/siglip-base-patch16-224]
      templates: a photo of a {}.
    zero-shot: {method: zero-shot, encoders: google/siglip-base-patch16-224, templates: "a photo of a {}."}
    # SigLIP is poor at 112 pixels. These two show how much of the above is due to that.
    vila-alone: {method: vila, epochs: 10}
    zero-shot-224:
      method: zero-shot
      encoders: google/siglip-base-patch16-224
      image_size: 224
      templates: a photo of a {}.
    # A task has 200 images here, so the published batches would leave two steps in an epoch.
    privilege: {method: privilege, batch_size: 16, incremental_epochs: 1}
    finetune: {method: finetune, epochs: 2, batch_size: 16}
    l2p: {method: l2p, epochs: 3, batch_size: 8}
    dualprompt: {method: dualprompt, epochs: 3, batch_size: 8}
    coda-prompt: {method: coda-prompt, epochs: 3, batch_size: 8}
