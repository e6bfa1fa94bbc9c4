# Every method on one small encoder, at a size that two CPU cores finish in about two hours.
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
    # These four rates were chosen on the first task, with training images that the subset leaves out.
    finetune: {method: finetune, epochs: 5, batch_size: 16, block_rate_share: 0.001}
    l2p: {method: l2p, epochs: 20, batch_size: 8, learning_rate: 0.03}
    dualprompt: {method: dualprompt, epochs: 10, batch_size: 8, learning_rate: 0.005}
    coda-prompt: {method: coda-prompt, epochs: 10, batch_size: 8, learning_rate: 0.005}
