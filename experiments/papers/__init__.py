"""The published experiments: Reddi, Póczos and Smola; Kouw and Loog; Tibshirani, Barber, Candès and Ramdas."""
