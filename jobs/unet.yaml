# Another network: UNet, Patched_UNet or Pix2PixHD.
data_dir: data
run_dir: runs/unet
model_name: UNet
padding_mode: replicate
dropout: 0.05
metrics: all
