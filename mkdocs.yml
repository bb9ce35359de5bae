site_name: pcle_torch
