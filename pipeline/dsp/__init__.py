"""Signal processing: windows, the STFT, filters, resampling, linear prediction, cepstra and excitation."""
