//! AES-GCM as OpenTofu lays it out: a random nonce, the ciphertext, and the tag.

use aws_lc_rs::aead::{
    AES_128_GCM, AES_192_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey,
};

fn key_of(bytes: &[u8]) -> Result<LessSafeKey, String> {
    let algorithm = match bytes.len() {
        16 => &AES_128_GCM,
        24 => &AES_192_GCM,
        _ => &AES_256_GCM,
    };
    let key = UnboundKey::new(algorithm, bytes).map_err(|_| {
        format!("AES-GCM needs a key of 16, 24 or 32 bytes, and this has {}", bytes.len())
    })?;
    Ok(LessSafeKey::new(key))
}

pub fn encrypt(key: &[u8], aad: &[u8], mut data: Vec<u8>) -> Result<Vec<u8>, String> {
    let nonce: [u8; NONCE_LEN] = rand::random();
    key_of(key)?
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(aad), &mut data)
        .map_err(|_| "the data is too large for AES-GCM")?;
    Ok([&nonce[..], &data].concat())
}

pub fn decrypt(key: &[u8], aad: &[u8], data: &[u8]) -> Result<Vec<u8>, String> {
    let (nonce, rest) = data.split_first_chunk::<NONCE_LEN>().ok_or("the data is cut short")?;
    let mut plain = rest.to_vec();
    let length = key_of(key)?
        .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(aad), &mut plain)
        .map_err(|_| "the key is wrong, or the data is damaged")?
        .len();
    plain.truncate(length);
    Ok(plain)
}
