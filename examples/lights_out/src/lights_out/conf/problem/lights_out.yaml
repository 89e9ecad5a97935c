name: lights_out
side: 4
